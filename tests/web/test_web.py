"""The web app as its users meet it: the real command, real jobs, and headless Chromium."""

import io
import json
import shutil
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import nibabel as nib
import numpy as np
import psutil
import pytest
from conftest import MASK, TABLE, anat, scans, voxels
from PIL import Image
from playwright.sync_api import expect
from pypdf import PdfReader
from scanner_files import leaks, small_head, write_dicom
from scipy import ndimage
from web_app import chromium, start, watched_tab

from resectionprep.remnants.table import read_table

MARKUP = "</textarea><img src=x>{{7*7}}"


class App:
    def __init__(self, folder):
        self.folder = folder
        self.start()

    def start(self):
        words = [Path(sys.executable).with_name("resectionprep-gui"), "--no-browser", "--cases-dir", self.folder]
        self.process = psutil.Popen(words, stdout=subprocess.PIPE, text=True, umask=0)
        self.link = self.process.stdout.readline().split()[1]

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=60)

    def job(self):
        """The running job's process."""
        for _ in range(600):
            for child in self.process.children():
                with suppress(psutil.NoSuchProcess):
                    assert "visit" not in " ".join(child.cmdline())  # Other users can read it.
                    if "resectionprep.web.job" in child.cmdline():
                        return child
            time.sleep(0.1)
        raise AssertionError("No job started.")


@pytest.fixture
def app(tmp_path):
    started = App(tmp_path / "my cases")
    yield started
    started.stop()


@pytest.fixture
def page(app):
    with chromium() as browser, watched_tab(browser, lambda: app.link) as tab:
        yield tab


def picture(page):
    return np.asarray(Image.open(io.BytesIO(page.locator("canvas").screenshot())).convert("RGB")).astype(int)


def red(pixels):
    return pixels[..., 0] - pixels[..., 1] > 40


def click_picture(page, row, column):
    page.locator("canvas").click(position={"x": float(column), "y": float(row)})


def download(page, title, folder):
    link = page.locator("#downloads a", has_text=title)
    if not link.is_visible():
        page.get_by_text("Masks and more").click()
    with page.expect_download() as coming:
        link.click()
    coming.value.save_as(path := folder / coming.value.suggested_filename)
    return path


def column(page, number):
    return page.locator(".regions").first.locator(f"[data-region] td:nth-child({number})").all_inner_texts()


def test_from_upload_to_corrected_mask_to_pdf(demo, app, page, tmp_path):
    start(
        page, "P 7", **{role: shutil.copy(scan, tmp_path / f"DOE_{role}.nii.gz") for role, scan in scans(demo).items()}
    )
    expect(page.locator("li.done").first).to_have_text("Reading the scans")
    page.reload()
    page.wait_for_selector("#tools:enabled")
    page.get_by_label("Axial").check()

    # The result is the BIDS-App's.
    automatic = voxels(download(page, "Cavity mask", tmp_path / "first")) > 0
    assert (automatic ^ (voxels(anat(demo / "out", "demo", "postop", MASK)) > 0)).sum() < 0.01 * automatic.sum()
    expect(page.locator("h1")).to_contain_text("Right cavity of 3")
    table = read_table(download(page, "TSV", tmp_path / "first")).set_index("name")
    percents = dict(zip(column(page, 1), map(float, column(page, 5)), strict=True))
    assert list(percents.values()) == sorted(percents.values(), reverse=True)
    assert percents["Right hippocampus"] == pytest.approx(table["resected_percent"]["Right-Hippocampus"], abs=0.06)
    page.get_by_role("button", name="Before").first.click()
    assert column(page, 1)[0] == "Right cerebral white matter"
    page.get_by_role("button", name="Region").first.click()
    assert column(page, 1) == sorted(percents, key=str.lower)

    # The viewer: a right cavity is on the side marked R, and was brain before surgery.
    after = picture(page)
    hole = ndimage.binary_erosion(red(after), iterations=3)
    assert hole.sum() > 300
    assert np.nonzero(hole)[1].min() > hole.shape[1] / 2
    page.get_by_label("Pre-op").check()
    assert picture(page)[hole, 1].mean() > after[hole, 1].mean() + 40
    page.get_by_label("Post-op").check()

    # Two spots on the left side are painted, one of them is dropped, and an erasure is undone.
    row, inside = np.unravel_index(ndimage.distance_transform_edt(hole).argmax(), hole.shape)
    mirrored = hole.shape[1] - inside
    page.get_by_label("Paint").check()
    page.get_by_label("across slices").check()
    page.locator("[name=size]").fill("12")
    click_picture(page, row, mirrored)
    click_picture(page, row + 90, mirrored)
    expect(page.locator("#outdated")).to_be_visible()
    page.get_by_label("Remove a piece").check()
    click_picture(page, row + 90, mirrored)
    page.get_by_label("Erase").check()
    click_picture(page, row, inside)
    assert not red(picture(page))[row, inside]
    page.get_by_role("button", name="Undo").click()
    page.get_by_role("button", name="Save and recompute").click()

    # A correction that is cancelled is not lost.
    page.get_by_role("button", name="Cancel").click()
    page.get_by_label("Minor errors").check()  # Of a mask that has no results yet.
    page.get_by_role("button", name="Resume").click()
    page.get_by_text("corrected by you").wait_for()
    page.wait_for_selector("#tools:enabled")
    expect(page.locator("h1")).to_contain_text("in 2 parts")
    expect(page.locator("#sites button")).to_contain_text(["Right", "Left"])
    assert any(name.startswith("Left") for name in column(page, 1))
    shown = red(picture(page))
    assert (shown[row, inside], shown[row, mirrored], shown[row + 90, mirrored]) == (True, True, False)

    corrected = nib.load(download(page, "Cavity mask", tmp_path))
    mask = corrected.get_fdata() > 0
    added_mm3 = (mask & ~automatic).sum() * np.prod(corrected.header.get_zooms())
    assert mask[automatic].all()
    assert added_mm3 == pytest.approx(4 / 3 * np.pi * 6**3, rel=0.15)
    np.testing.assert_array_equal(voxels(download(page, "Automatic mask", tmp_path)) > 0, automatic)
    text = PdfReader(download(page, "PDF", tmp_path)).pages[0].extract_text()
    assert page.locator("h1").inner_text() in text
    assert "sub-P7" in text
    assert "corrected by the user" in text

    page.get_by_role("button", name="Left hippocampus").last.click()
    expect(page.locator("#where")).to_have_text("Left hippocampus")
    pixels = picture(page)
    assert np.nonzero(pixels[..., 1] - pixels[..., 2] > 80)[1].max() < hole.shape[1] / 2

    expect(page.get_by_label("Minor errors")).to_be_checked()
    page.get_by_label("Comment").fill(MARKUP)
    expect(page.locator("#saved")).to_have_text("saved")
    with zipfile.ZipFile(download(page, "zip", tmp_path)) as packed:
        review = json.loads(packed.read("review.json"))
        assert review == {"Rating": "minor errors", "RatedMask": "corrected", "Comment": MARKUP}
        assert {anat(Path(root), "P7", "postop", TABLE).as_posix() for root in ("original", "corrected")} < {
            *packed.namelist()
        }
        packed.extractall(shared := tmp_path / "shared")
    (shared / "log.txt").write_bytes(page.request.get(f"{page.url}download/log").body())
    assert not leaks(shared, "DOE_", tmp_path)
    assert "<img" not in page.request.get(page.url).text()

    training = app.folder / "training"
    np.testing.assert_array_equal(voxels(anat(training / "derivatives/corrected", "P7", "postop", MASK)) > 0, mask)
    for session, scan in scans(demo).items():
        np.testing.assert_array_equal(voxels(anat(training, "P7", session, "T1w.nii.gz")), voxels(scan))
    assert not [path for path in (app.folder, *app.folder.rglob("*")) if path.stat().st_mode & 0o077]

    # Another window's drawing is from before the correction.
    assert page.request.put(f"{page.url}mask?revision=1", data=b"").status == 409
    page.get_by_role("button", name="Go back to the automatic mask").click()
    expect(page.locator("h1")).to_contain_text("Right cavity")
    expect(page.locator("#saved")).to_have_text("your rating was of another mask")
    assert not list(training.rglob("*.nii.gz"))


@pytest.mark.slow
def test_jobs_queue_and_outlive_the_app(app, page, tmp_path):
    (link,) = [one for one in app.process.net_connections() if one.status == psutil.CONN_LISTEN]
    assert link.laddr.ip == "127.0.0.1"
    assert page.request.get(f"http://127.0.0.1:{link.laddr.port}/").status == 403

    (letter := tmp_path / "<img src=x>.docx").write_text("Dear colleague")
    start(page, MARKUP, postop=letter)
    expect(page.locator("#postop .wrong")).to_contain_text("docx is not a kind of file")
    expect(page.locator("#postop .chosen")).to_contain_text(letter.name)
    assert not list(app.folder.glob("cases/*"))

    start(page, MARKUP, postop=write_dicom(small_head(), tmp_path / "visit"))
    (first := app.job()).suspend()  # It must last while the next one is entered.
    expect(page.locator("header .name")).to_have_text(MARKUP)
    working = page.url
    page.goto(app.link)
    start(page, "Second", postop=small_head().save(tmp_path / "noise.nii"))
    expect(page.locator("#status h2")).to_have_text("Waiting for 1 other case")

    page.goto(working)
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#status h2")).to_have_text("Cancelled")
    assert not first.is_running()

    second, old = app.job(), app.link
    page.goto("about:blank")
    app.stop()
    for _ in range(600):
        if second.is_running() and second.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
    assert "failed" not in "".join(path.read_text() for path in app.folder.glob("cases/*/case.json"))
    assert not second.is_running() or second.status() == psutil.STATUS_ZOMBIE

    app.start()
    assert app.link.split("/")[3] != old.split("/")[3]
    page.goto(app.link)
    expect(page.locator(".case b")).to_have_text(["Second", MARKUP])
    page.get_by_text("Second").click()
    expect(page.locator("#status .note")).to_contain_text("noise.nii does not look like")
    page.get_by_role("button", name="Delete, and start a new case").click()
    expect(page.locator(".case")).to_have_count(1)
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#cases")).to_contain_text("None yet")
    assert not list(app.folder.glob("cases/*"))
