"""The HTML report and the PDF: what they say, which side they show, and that they hold no face."""

import base64
import io
from dataclasses import asdict

import numpy as np
import pytest
from conftest import TABLE, anat, ball, facts, program
from PIL import Image
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

from resectionprep.bids.derivatives import read_result
from resectionprep.cavity.components import Site
from resectionprep.imaging.template import HEAD, shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.remnants.table import read_table
from resectionprep.reports import page, pictures, slices
from resectionprep.reports.content import section_content
from resectionprep.reports.pdf import write_pdf
from resectionprep.reports.planes import Views

NAME = "<b>мозг & <script>alert(1)</script>.nii"
CAVITY = ball(HEAD, [-40, 0, -25], 12)
SITES = [Site(7200, "left", (-40, 0, -25)), Site(60, "left", (-40, 0, -15), outlying=True)]
SCALP = shipped_template().outside_mm.data > 10


def decoded(text):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text.rpartition(",")[2]))).convert("RGB")).astype(int)


def head(outside):
    """A grey brain in a head of the brightness `outside`."""
    return Volume(np.where(SCALP, outside, 0.6).astype(np.float32), HEAD.affine)


@pytest.fixture(scope="module")
def views():
    return Views.of(CAVITY, np.eye(4))


@pytest.fixture(scope="module")
def section(demo, views):
    table = read_table(anat(demo / "out", "demo", "postop", TABLE))
    return section_content(
        "postop", read_result(demo / "out", "demo", "postop"), [f"Post-op scan: {NAME}"], table, None
    ) | {
        "pictures": [asdict(picture) for picture in pictures.cavity(views, head(0))],
        "slices": slices.sprites(
            {"Post-op": (head(0), CAVITY), "Pre-op": (head(0).with_data(0 * SCALP + 1.2), CAVITY)}, np.eye(4), SITES
        ),
    }


def test_the_pdf_has_two_pages_and_the_tables_numbers(demo):
    pages = PdfReader(demo / "out/sub-demo.pdf").pages
    assert [len(one.images) for one in pages] == [2, 2]
    text = " ".join(pages[0].extract_text().split())
    row = read_table(anat(demo / "out", "demo", "postop", TABLE)).set_index("name").loc["Right-Hippocampus"]
    volumes = " ".join(f"{row[f'{part}_mm3'] / 1000:.2f}" for part in ("preop", "resected", "remnant"))
    assert f"Right-Hippocampus {volumes} {row['resected_percent']:.1f}" in text
    assert f"Right cavity of {facts(demo / 'out', 'demo')['VolumeMm3'] / 1000:.1f} ml" in text
    assert "Outline: automatic" in text
    assert all("not a medical device" in one.extract_text() for one in pages)


def test_a_left_cavity_is_drawn_by_the_letter_l(views, section):
    sagittal, *others = [*views.through_sites[0], *views.series]
    assert sagittal.letters == ("P", "Left side", "A")
    assert {plane.letters for plane in others} == {("L", "", "R")}
    for picture, planes in zip(section["pictures"], (views.through_sites[0], views.series), strict=True):
        pixels = decoded(picture["jpeg_base64"])
        edges = np.cumsum([plane.shown.shape[0] for plane in planes])
        panels = np.split(pixels, edges[:-1] * pixels.shape[1] // edges[-1], axis=1)
        for panel, plane in zip(panels, planes, strict=True):
            height, width, _ = panel.shape
            letters = (panel[int(0.85 * height) :] > 200).all(-1)
            assert letters[:, : width // 5].any()
            assert letters[:, -width // 5 :].any()
            if plane is not sagittal:
                assert np.nonzero(panel[..., 0] - panel[..., 1] > 100)[1].max() < width / 2


def test_nothing_outside_the_brain_reaches_a_report(views, section, tmp_path):
    bright = head(1.3)
    assert [asdict(picture) for picture in pictures.cavity(views, bright)] == section["pictures"]
    assert slices.sprites({"Post-op": (bright, CAVITY)}, np.eye(4))["layers"][0] == section["slices"]["layers"][0]
    slices.write_volumes(tmp_path / "viewer", bright, CAVITY, np.eye(4), None, None, None)
    assert np.unique(Volume.load(tmp_path / "viewer/postop.nii.gz").data).tolist() == [0, 113]


def test_names_stay_text_and_sessions_get_a_page_each(section, tmp_path):
    assert NAME in PdfReader(write_pdf(tmp_path / "one.pdf", "x", [section])).pages[0].extract_text()
    crowded = section | {"session": "later", "tables": [(title, rows * 9) for title, rows in section["tables"]]}
    pages = PdfReader(write_pdf(tmp_path / "two.pdf", "x", [section, crowded])).pages
    assert len(pages) == 2
    assert "more, in the TSV file" in pages[1].extract_text()


def test_the_slice_viewer_works_offline(section, tmp_path):
    (report := tmp_path / "report.html").write_text(page.subject("x", [section], []), encoding="utf-8")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=program("chromium")).new_context(offline=True).new_page()
        tab.goto(report.as_uri())
        tab.wait_for_selector(".viewer[data-ready]")
        assert NAME in tab.inner_text("body")

        def axial():
            pixels = decoded(tab.locator("canvas").last.evaluate("canvas => canvas.toDataURL()"))
            return np.nonzero(pixels[..., 0] - pixels[..., 1] > 100)[1], pixels[300, 400, 0]

        outline, grey = axial()
        assert outline.max() < 320
        tab.get_by_label("Pre-op").check()
        assert axial()[1] == pytest.approx(2 * grey, abs=6)
        tab.locator("canvas").first.click(position={"x": 150, "y": 100})
        assert not axial()[0].size
        tab.get_by_role("button", name="Left, 0.06 ml, outlying").click()
        assert 0 < np.ptp(axial()[0]) < 0.8 * np.ptp(outline)
