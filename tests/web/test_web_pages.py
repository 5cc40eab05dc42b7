"""Reviewing a cohort in Chromium. Its results are release 70ae1fb's, and jobs wait in the queue."""

import re

import nibabel as nib
import numpy as np
import pytest
from conftest import MASK, anat, facts, voxels
from playwright.sync_api import expect
from web_app import amend, launched, served, small_cohort, spot, until

from resectionprep.bids.ratings import read_reviews
from resectionprep.bids.records import Record
from resectionprep.cavity.supplied import checksum
from resectionprep.imaging.conform import Source
from resectionprep.system.files import digest
from resectionprep.web.study import key_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with launched() as started:
        yield started


@pytest.fixture
def app(tmp_path, browser):
    with served(small_cohort(tmp_path), browser) as running:
        yield running


def opened(app, label="demo", reviewer=None, **options):
    page = app.tab(f"review#{key_of(label)}", **options)
    page.wait_for_selector("#tools:enabled")
    page.get_by_label("Axial", exact=True).check()
    if reviewer:
        page.get_by_label("Reviewer").fill(reviewer)
    return page


def said(app, label="demo"):
    return {(one.reviewer, one.rating, one.comment) for one in read_reviews(app.study.out_dir, label, "postop")}


def saved(page):
    expect(page.locator("#saved")).to_have_text("saved")


def added(app, page):
    """Save, and return the voxels that the correction has more than the automatic mask."""
    with page.expect_response("**/mask"):
        page.get_by_role("button", name="Save").click()
    first, now = (anat(root, "demo", "postop", MASK) for root in (app.study.out_dir, app.study.out_dir / "review"))
    return np.argwhere(Source.open(now).read().data > Source.open(first).read().data)


def test_the_list_puts_doubts_first_and_one_key_rates_and_goes_on(app):
    page = app.tab()
    expect(page.locator(".case b")).to_have_text(["sub-c", "sub-b", "sub-a", "sub-demo"])
    expect(page.locator(".case").first).to_contain_text("Its scan is blank.")
    expect(page.locator("#left")).to_have_text("3 of 3 left to check")
    until(page, lambda: page.locator(".case img").last.evaluate("image => image.naturalWidth"))
    page.get_by_label("Search").fill("DEMO right")
    expect(page.locator(".case b")).to_have_text(["sub-demo"])
    page.get_by_label("Search").fill("")
    page.get_by_role("button", name="estimated 1").click()
    expect(page.locator(".case b")).to_have_text(["sub-a"])
    page.get_by_role("button", name="estimated 1").click()

    page.get_by_role("link", name="Review").click()
    expect(page.locator("#places [aria-current=true]")).to_have_text("Edge of the scan")
    expect(page.locator("#notes")).to_contain_text("<b>It is cut.</b>")
    page.get_by_label("Reviewer").fill("A")
    page.get_by_label("Comment").fill("An infarct, 123")
    page.keyboard.press("Escape")
    for key, label in (("3", "b"), ("2", "a"), ("1", "demo")):
        expect(page.locator("#stage")).to_have_attribute("data-shown", key_of(label, "postop"))
        page.wait_for_selector("#rating:enabled")
        page.keyboard.press(key)
    expect(page.locator("#left")).to_have_text("0 of 3 left to check")
    expect(page.locator(".case", has_text="sub-b").locator(".pill").first).to_have_text("rejected")
    assert [said(app, label) for label in ("b", "a", "demo")] == [
        {("A", "unusable", "An infarct, 123")},
        {("A", "minor errors", "")},
        {("A", "good", "")},
    ]

    page.get_by_text("sub-a").click()
    expect(page.get_by_label("Minor errors")).to_be_checked()
    page.keyboard.press("0")
    saved(page)
    assert not said(app, "a")


def test_two_people_lose_nothing_even_under_one_name(app):
    one, other = opened(app, reviewer="A"), opened(app, reviewer="A")
    other.route("**/state", lambda route: route.abort())  # It learns nothing of what the first one does.
    one.get_by_label("Good").check()
    saved(one)
    other.get_by_label("Unusable").check()
    expect(other.get_by_label("Reviewer")).to_have_value("A (2)")
    assert said(app) == {("A", "good", ""), ("A (2)", "unusable", "")}
    expect(one.locator("#others")).to_contain_text("A (2): unusable")

    counts = []
    for page, down in ((one, 0), (other, 60)):
        page.get_by_label("Paint").check()
        page.mouse.click(*spot(page, -80, down))
        counts.append(len(added(app, page)))
    assert 0 < counts[0] * 2 == counts[1]
    expect(one.locator("#rating :checked")).to_have_count(0)
    assert app.jobs.queue == ["demo"]


def test_a_rating_stays_with_its_mask_and_is_saved_in_the_end(app):
    page = opened(app, reviewer="A")
    page.route("**/cases/*/review", lambda route: route.abort())
    page.get_by_label("Unusable").check()
    expect(page.locator("#saved")).to_contain_text("not saved")
    page.get_by_label("Paint").check()
    page.mouse.click(*spot(page, -80))
    expect(page.get_by_label("Good")).to_be_disabled()
    added(app, page)
    expect(page.get_by_label("Unusable")).not_to_be_checked()
    page.get_by_label("Good").check()  # While the correction waits to be measured.
    page.unroute("**/cases/*/review")
    saved(page)
    ratings = {one.mask: one.rating for one in read_reviews(app.study.out_dir, "demo", "postop")}
    assert (ratings.pop(facts(app.study.out_dir, "demo")["VoxelChecksum"]), *ratings.values()) == ("unusable", "good")


def test_the_brush_draws_no_line_across_a_gap_and_undo_takes_back_no_text(app):
    page = opened(app, reviewer="A")
    page.get_by_label("Comment").press_sequentially("too far back")
    page.get_by_label("Paint").check()
    page.mouse.click(*spot(page, -80, 100))
    for _ in range(3):
        page.keyboard.press("Control+z")
    expect(page.locator("#undo")).to_be_disabled()
    saved(page)
    assert said(app) == {("A", "", "too far back")}

    page.locator("[name=size]").fill("2")  # Less than a slice is thick.
    page.get_by_label("across slices").check()
    page.mouse.move(*spot(page, -80, -60))
    page.mouse.down()
    page.mouse.move(2, spot(page)[1])
    page.mouse.move(*spot(page, -80, 60))
    page.mouse.up()
    painted = added(app, page)
    assert (len(painted), len(set(painted[:, 1])), len(set(painted[:, 2]))) == (6, 2, 3)


def test_left_is_on_the_left_however_the_head_lay_and_a_finger_paints(app):
    """The scan is stored as PIL, with the head face down."""
    turn, out = np.diag([-1, -1, 1, 1]), app.study.out_dir
    scan = anat(app.study.bids_dir, "demo", "postop", "T1w.nii.gz")
    for path in (scan, anat(out, "demo", "postop", MASK)):
        image = nib.load(path)
        turned = nib.Nifti1Image(np.asanyarray(image.dataobj), turn @ image.affine)
        turned.as_reoriented([[2, -1], [0, -1], [1, -1]]).to_filename(path)
    mask, record = Source.open(path).read(), Record(out, "demo")
    to_template = np.array(facts(out, "demo")["PostopToTemplate"]) @ turn
    amend(
        path.with_suffix("").with_suffix(".json"), PostopToTemplate=to_template.tolist(), VoxelChecksum=checksum(mask)
    )
    amend(record.path, Sessions={"postop": {"Digest": digest(scan)}}, Files={})
    page = opened(app, has_touch=True)
    page.get_by_label("Paint").check()
    page.touchscreen.tap(*spot(page, -80, -80))
    expect(page.locator("#stage b").first).to_have_text("L")
    x, y, _ = nib.affines.apply_affine(to_template @ mask.affine, added(app, page)).mean(0)
    assert x < -20 < 0 < y
    assert voxels(anat(out / "review", "demo", "postop", MASK)).shape == voxels(scan).shape


def test_both_scans_are_shown_side_by_side_or_in_turn(app):
    page = opened(app)
    page.get_by_label("Both").check()
    captions = page.locator("figcaption")
    expect(captions).to_have_text([re.compile(r"Axial \d+/\d+, post-op$"), re.compile(r"pre-op$")])
    number = int(re.search(r"\d+", captions.first.inner_text())[0])
    page.mouse.click(*spot(page))
    page.keyboard.press("ArrowUp")
    expect(captions.last).to_contain_text(f"Axial {number + 1}/")
    page.get_by_label("Flicker").check()
    for scan in ("pre-op", "post-op"):
        until(page, lambda scan=scan: captions.all_inner_texts()[0].endswith(scan))
    page.get_by_label("3D").check()
    expect(captions).to_have_text("Seen from the right")
