"""The form for uploads, in Chromium, against an app whose jobs wait in the queue."""

import pytest
from playwright.sync_api import expect
from scanner_files import small_head, write_dicom
from web_app import launched, own_app, served, start, until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with launched() as started:
        yield started


@pytest.fixture
def app(tmp_path, browser):
    with own_app(tmp_path / "cases") as made, served(made, browser) as running:
        yield running


def drop(page, role, *paths):
    """As from a file manager."""
    page.locator(f"#{role}").scroll_into_view_if_needed()
    box, session = page.locator(f"#{role}").bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 20, "y": box["y"] + 20, "data": data})


@pytest.fixture
def scans(tmp_path):
    head = small_head()
    return head.save(tmp_path / "after.nii"), write_dicom(head.with_data(head.data[::-1]), tmp_path / "before")


def test_start_waits_for_a_folder_that_is_being_read(app, scans):
    page = app.tab()
    page.evaluate("""() => {
        const entryOf = DataTransferItem.prototype.webkitGetAsEntry;
        const allowed = new Promise((resolve) => { window.allow = resolve; });
        DataTransferItem.prototype.webkitGetAsEntry = function () {
            const entry = entryOf.call(this), reader = entry.createReader?.();
            entry.createReader = () => ({ readEntries: (...rest) => allowed.then(() => reader.readEntries(...rest)) });
            return entry;
        };
    }""")
    (sidecar := scans[0].with_suffix(".json")).write_text("{}")
    drop(page, "postop", scans[0], sidecar)
    drop(page, "preop", scans[1])
    expect(page.locator("#preop .chosen")).to_contain_text("Reading before")
    start(page, "P 1")
    expect(page.locator("#start")).to_have_text("Reading the files…")
    page.evaluate("allow()")
    expect(page.locator(".inputs")).to_contain_text('Pre-op scan: before, from DICOM series 1 "T1 MPRAGE"')


@pytest.mark.parametrize("held", ["**/uploads/*/postop*", "**/start"])
def test_a_scan_that_is_dropped_during_copying_is_used(app, scans, held):
    page, waiting = app.tab(), []
    page.route(held, lambda route: route.continue_() if waiting else waiting.append(route))
    start(page, "P 1", postop=scans[0])
    until(page, lambda: waiting)
    drop(page, "preop", scans[1])
    expect(page.locator("#preop .chosen")).to_contain_text("before")
    waiting[0].continue_()
    expect(page.locator(".inputs")).to_contain_text("Pre-op scan")
    assert [(case.label, *sorted(case.files)) for case in app.store.cases()] == [("P1", "postop", "preop")]
    assert not list(app.store.uploads.glob("*"))


def test_a_refused_scan_is_not_left_out(app, scans, tmp_path):
    page = app.tab()
    (empty := tmp_path / "nothing").mkdir()
    drop(page, "preop", empty)
    with page.expect_request(lambda sent: sent.method == "DELETE"):
        start(page, "P 1", postop=scans[0])
    expect(page.locator("#preop .wrong")).to_have_text("nothing is empty.")
    assert not app.store.cases()


def test_leaving_during_copying_asks_first_and_leaves_no_dicom(app, scans):
    page, asked = app.tab(), []
    page.on("dialog", lambda dialog: asked.append(dialog.type))
    page.evaluate("""() => {
        const real = fetch;
        window.fetch = (url, options) => (url.includes("IM1_0009") ? new Promise(() => {}) : real(url, options));
    }""")
    start(page, "P 1", postop=scans[0], preop=scans[1])
    until(page, lambda: list(app.store.uploads.glob("*/postop/*")))
    page.reload()
    until(page, lambda: not list(app.store.uploads.glob("*")))
    assert asked == ["beforeunload"]


def test_a_case_is_put_right_from_its_page(app, scans):
    write_dicom(small_head().with_data(small_head().data + 1), scans[1], "T1 again", series=2)
    page = app.tab()
    start(page, "P 1", postop=scans[0])
    page.get_by_role("link", name="Change scans").click()
    expect(page.locator("#postop .chosen")).to_contain_text("after.nii")
    start(page, "Study 7", preop=scans[1])
    expect(page.locator("#preop .wrong")).to_contain_text("Several series")
    page.get_by_label("Series of the pre-op scan").select_option(index=2)
    page.locator("#start").click()
    expect(page.locator(".inputs")).to_contain_text('after.nii · Pre-op scan: before, from DICOM series 2 "T1 again"')
    page.get_by_role("button", name="Swap").click()
    expect(page.locator(".inputs")).to_contain_text("Pre-op scan: after.nii")
    assert app.jobs.queue == app.study.labels() == ["Study7"]

    home = app.tab()
    expect(home.locator(".case")).to_have_count(1)
    home.fill("[name=name]", "study 7")
    expect(home.locator("#twin")).to_be_visible()
    app.store.delete("Study7")
    expect(page.locator("#trouble")).to_contain_text("There is no such case")
