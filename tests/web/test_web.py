"""The web app as its users meet it: the real command, real jobs, and headless Chromium."""

import io
import re
import shutil
import zipfile

import nibabel as nib
import numpy as np
import psutil
import pytest
from conftest import MASK, TABLE, anat, facts, job, scans, truth, voxels
from PIL import Image
from playwright.sync_api import expect
from pypdf import PdfReader
from scanner_files import leaks, small_head, write_dicom
from scipy import ndimage
from web_app import Command, launched, start, until, watched_tab

from resectionprep.imaging.masks import dice
from resectionprep.imaging.volume import Volume
from resectionprep.remnants.table import read_table

MARKUP = "</textarea><img src=x>{{7*7}}"


@pytest.fixture
def app(tmp_path):
    started = Command("--cases-dir", tmp_path / "my cases")
    yield started
    started.stop()


@pytest.fixture
def page(app):
    with launched() as browser, watched_tab(browser, lambda: app.link) as tab:
        yield tab


def worker(app):
    """The process that runs the jobs."""
    (found,) = [child for child in app.process.children() if "spawn_main" in " ".join(child.cmdline())]
    return found


def picture(page):
    page.evaluate("new Promise(requestAnimationFrame)")
    return np.asarray(Image.open(io.BytesIO(page.locator("canvas").screenshot())).convert("RGB")).astype(int)


def red(pixels):
    return (pixels[..., 0] - pixels[..., 1] > 35) & (abs(pixels[..., 1] - pixels[..., 2]) < 20)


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
    page.get_by_label("Axial", exact=True).check()

    # The result is the BIDS-App's.
    automatic = voxels(download(page, "Cavity mask", tmp_path / "first")) > 0
    assert (automatic ^ (voxels(anat(demo / "out", "demo", "postop", MASK)) > 0)).sum() < 0.01 * automatic.sum()
    expect(page.locator("h1")).to_contain_text("Right cavity of 3")
    table = read_table(download(page, "TSV", tmp_path / "first")).set_index("name")
    percents = dict(zip(column(page, 1), (float(cell.split()[0]) for cell in column(page, 5)), strict=True))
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
    expect(page.locator("figcaption")).to_have_text(re.compile(r"Axial \d+/\d+, pre-op$"))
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
    page.get_by_label("Drop a piece").check()
    click_picture(page, row + 90, mirrored)
    page.get_by_label("Erase").check()
    click_picture(page, row, inside)
    assert not red(picture(page))[row, inside]
    page.get_by_role("button", name="Undo").click()
    page.get_by_role("button", name="Save").click()

    # A correction that is cancelled is not lost.
    page.get_by_role("button", name="Cancel").click()
    page.get_by_label("Minor errors").check()  # Of a mask that has no results yet.
    page.get_by_role("button", name="Update").click()
    expect(page.locator("h1")).to_contain_text("in 2 parts", timeout=300_000)
    expect(page.locator("#places button")).to_contain_text(["Left"])
    assert any(name.startswith("Left") for name in column(page, 1))
    shown = red(picture(page))
    assert (shown[row, inside], shown[row, mirrored], shown[row + 90, mirrored]) == (True, True, False)

    corrected = nib.load(download(page, "Cavity mask", tmp_path))
    mask = corrected.get_fdata() > 0
    added_mm3 = (mask & ~automatic).sum() * np.prod(corrected.header.get_zooms())
    assert mask[automatic].all()
    assert added_mm3 == pytest.approx(4 / 3 * np.pi * 6**3, rel=0.15)
    np.testing.assert_array_equal(voxels(download(page, "Mask before corrections", tmp_path)) > 0, automatic)
    text = PdfReader(download(page, "PDF", tmp_path)).pages[0].extract_text()
    assert page.locator("h1").inner_text() in text
    assert "sub-P7" in text
    assert "corrected by the user" in text
    assert "minor errors" in text

    page.get_by_role("button", name="Left hippocampus").last.click()
    expect(page.locator("#where")).to_contain_text("Left hippocampus")
    pixels = picture(page)[:, 30:-30]  # Without the letters.
    assert np.nonzero(pixels[..., 1] - pixels[..., 2] > 80)[1].max() < hole.shape[1] / 2

    expect(page.get_by_label("Minor errors")).to_be_checked()
    page.get_by_label("Comment").fill(MARKUP)
    expect(page.locator("#saved")).to_have_text("saved")
    with zipfile.ZipFile(download(page, "zip", tmp_path)) as packed:
        packed.extractall(shared := tmp_path / "shared")
    assert read_table(shared / "review/reviews.tsv")[["rating", "comment"]].values.tolist() == [
        ["minor errors", MARKUP]
    ]
    np.testing.assert_array_equal(voxels(anat(shared / "review", "P7", "postop", MASK)) > 0, mask)
    assert anat(shared, "P7", "postop", TABLE).exists()
    (shared / "log.txt").write_bytes(page.request.get(f"{app.link}cases/{page.url.split('#')[1]}/log").body())
    assert not leaks(shared, "DOE_", tmp_path)

    # The cases are a data set and its derivatives like any other.
    root = tmp_path / "my cases"
    assert not [path for path in (root, *root.rglob("*")) if path.stat().st_mode & 0o077]
    assert job(root / "scans", root / "results", level="group") == 0
    assert read_table(root / "results/group_seg-DKT_desc-patients_volumes.tsv")["rating"].tolist() == ["minor errors"]

    page.get_by_role("button", name="Go back to the uncorrected mask").click()
    expect(page.locator("h1")).not_to_contain_text("parts", timeout=300_000)
    expect(page.locator("#others")).to_contain_text(f"of another mask: minor errors; {MARKUP}")
    np.testing.assert_array_equal(voxels(anat(root / "results", "P7", "postop", MASK)) > 0, automatic)


def test_a_click_mends_a_cohorts_outline_and_the_table_follows(demo, tmp_path):
    """The networks' outline has lost its back half, by an edit with another program."""
    out = shutil.copytree(demo / "out", tmp_path / "out")
    whole, cut = Volume.load(truth(demo)), Volume.load(anat(out, "demo", "postop", MASK))
    back = (cut.grid.coordinates()[1] < np.median(cut.points()[:, 1]) - 4) & (cut.data > 0)
    cut.with_data(cut.data * ~back).save(anat(out, "demo", "postop", MASK))
    before = {path: path.stat().st_mtime_ns for path in (*(demo / "bids").rglob("*"), *out.glob("stages/*/preop*"))}
    app = Command(demo / "bids", out)
    try:
        with launched() as browser, watched_tab(browser, lambda: app.link) as page:
            page.get_by_role("link", name="Review").click()
            page.wait_for_selector("#tools:enabled")
            page.get_by_label("Coronal", exact=True).check()
            hole = ndimage.distance_transform_edt(red(picture(page)))
            for _ in range(12):
                page.get_by_label("Coronal slice").press("ArrowLeft")
            row, column = np.unravel_index(hole.argmax(), hole.shape)
            assert not red(picture(page))[row, column]
            page.get_by_label("Click to add").check()
            click_picture(page, row, column)
            page.wait_for_selector("#undo:enabled")
            page.get_by_role("button", name="Undo").click()
            assert not red(picture(page)).any()
            click_picture(page, row, column)
            page.get_by_role("button", name="Save").click()
            until(page, lambda: (out / "sub-demo.html").exists() and facts(out, "demo")["Basis"].startswith("user"))
            expect(page.locator("#outdated")).to_be_hidden()
            expect(page.locator("h1")).to_contain_text(f"{facts(out, 'demo')['VolumeMm3'] / 1000:.1f} ml")
    finally:
        app.stop()
    mended = voxels(anat(out, "demo", "postop", MASK)) > 0
    assert dice(cut.data * ~back > 0, whole.data > 0) < 0.8 < 0.9 < dice(mended, whole.data > 0)
    assert len(list(out.glob("review/earlier/*/sub-demo/*/anat/*"))) == 1
    assert before == {path: path.stat().st_mtime_ns for path in before}


@pytest.mark.slow
def test_jobs_queue_and_outlive_the_app(app, page, tmp_path):
    (link,) = [one for one in app.process.net_connections() if one.status == psutil.CONN_LISTEN]
    assert link.laddr.ip == "127.0.0.1"
    assert page.request.get(f"http://127.0.0.1:{link.laddr.port}/").status == 403

    (letter := tmp_path / "<img src=x>.docx").write_text("Dear colleague")
    start(page, MARKUP, postop=letter)
    expect(page.locator("#postop .wrong")).to_contain_text("docx is not a kind of file")
    expect(page.locator("#postop .chosen")).to_contain_text(letter.name)
    assert not list(tmp_path.glob("my cases/uploads/*"))

    (first := worker(app)).suspend()  # Its job must last while the next one is entered.
    start(page, MARKUP, postop=write_dicom(small_head(), tmp_path / "visit"))
    expect(page.locator("header .name")).to_have_text(MARKUP)
    working = page.url
    page.goto(app.link)
    start(page, "Second", postop=small_head().save(tmp_path / "noise.nii"))
    expect(page.locator("#status h2")).to_have_text("Waiting for 1 other case")
    expect(page.locator("#inputs")).to_contain_text("has one of the same scans")

    page.goto(working)
    expect(page.locator("#status h2")).to_have_text("Working on this case")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#status")).to_contain_text("has not been processed")
    assert not first.is_running()

    until(page, lambda: len(app.process.children()) > 1)
    second, old = worker(app), app.link
    app.process.kill()
    app.process.communicate()
    expect(page.locator("#trouble")).to_contain_text("has stopped")
    page.goto("about:blank")
    until(page, lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE)

    app.start()
    assert app.link.split("/")[3] != old.split("/")[3]
    page.goto(app.link)
    expect(page.locator(".case b")).to_have_count(2)
    page.get_by_text("Second").click()
    expect(page.locator("#status h2")).to_contain_text("noise.nii (the post-op scan) does not look like")
    page.get_by_role("button", name="Delete").click()
    expect(page.locator(".case b")).to_have_text([MARKUP])
    assert not list(tmp_path.glob("my cases/**/*Second*"))
