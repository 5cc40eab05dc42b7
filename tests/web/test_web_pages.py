"""Nobody's work is lost on the app's pages: in Chromium, against an app whose jobs wait in the queue."""

import json
from contextlib import ExitStack
from threading import Thread
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from scanner_files import small_head, write_dicom
from web_app import chromium, finish_correction, start, stored_case, watched_tab
from werkzeug.serving import make_server

from resectionprep.web.app import create_app
from resectionprep.web.cases import Store
from resectionprep.web.jobs import Jobs


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def app(tmp_path, browser):
    with Store.open(tmp_path / "cases") as store, ExitStack() as tabs:
        jobs = Jobs(store, 1, None, None)
        server = make_server("127.0.0.1", 0, create_app(jobs, "token"), threaded=True)
        Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        tabs.callback(server.server_close)
        tabs.callback(server.shutdown)
        link = f"http://127.0.0.1:{server.port}/token/"

        def tab(path=""):
            return tabs.enter_context(watched_tab(browser, lambda: link, path))

        yield SimpleNamespace(store=store, jobs=jobs, tab=tab)


@pytest.fixture
def case(app, demo):
    return stored_case(app.store, demo)


def opened(app, case):
    page = app.tab(f"cases/{case.id}/")
    page.wait_for_selector("#tools:enabled")
    page.get_by_label("Axial").check()
    return page


def erase(page, offset=0):
    page.get_by_label("Erase").check()
    box = page.locator("canvas").bounding_box()
    page.locator("canvas").click(position={"x": box["width"] / 2 + offset, "y": box["height"] / 2})
    expect(page.locator("#undo")).to_be_enabled()


def saved_review(page, case):
    expect(page.locator("#saved")).to_have_text("saved")
    return json.loads(case.review.read_text())


def until(page, condition):
    for _ in range(1000):
        if condition():
            return
        page.wait_for_timeout(50)
    raise AssertionError("It did not happen.")


def test_undo_takes_back_a_stroke_and_no_text(app, case):
    page = opened(app, case)
    page.get_by_label("Erase").check()
    comment = page.get_by_label("Comment")
    comment.press_sequentially("too far back")
    page.locator("canvas").click()
    expect(page.locator("#undo")).to_be_enabled()
    for _ in range(3):
        page.keyboard.press("Control+z")
    expect(page.locator("#undo")).to_be_disabled()
    assert comment.input_value() == saved_review(page, case)["Comment"] == "too far back"
    comment.press("Control+z")
    assert comment.input_value() != "too far back"

    page.get_by_role("button", name="Left, 0.06 ml").click()
    expect(page.locator("#where")).to_have_text("Left hippocampus")


def test_an_older_tab_loses_nothing_and_downloads_only_what_it_shows(app, case):
    older, newer = opened(app, case), opened(app, case)
    newer.get_by_label("Comment").fill("First opinion.")
    saved_review(newer, case)
    older.get_by_label("Good").check()
    assert saved_review(older, case) == {"Rating": "good", "RatedMask": "original", "Comment": "First opinion."}
    older.get_by_label("Comment").press_sequentially("Second.")
    assert saved_review(older, case)["Comment"] == "First opinion.\nSecond."

    erase(newer)
    newer.get_by_role("button", name="Save and recompute").click()
    newer.get_by_role("button", name="Cancel").click()
    newer.get_by_role("button", name="Resume").wait_for()
    draft = case.draft.read_bytes()
    erase(older, 20)
    older.get_by_role("button", name="Save and recompute").click()
    expect(older.locator("#trouble")).to_contain_text("changed in another window")
    assert case.draft.read_bytes() == draft

    finish_correction(app.jobs, case.id)
    older.get_by_role("button", name="Undo").click()
    downloads = []
    older.on("download", lambda download: downloads.append(download))
    older.get_by_text("Download PDF").click()
    expect(older.locator("#trouble")).to_contain_text("download again")
    expect(older.get_by_text("corrected by you")).to_be_visible()
    assert not downloads
    with older.expect_download() as coming:
        older.get_by_text("Download PDF").click()
    assert coming.value.suggested_filename == "sub-demo.pdf"


def test_a_rating_stays_with_its_mask_and_is_saved_in_the_end(app, case):
    page = opened(app, case)
    page.route("**/rating", lambda route: route.abort())
    page.get_by_label("Unusable").check()
    expect(page.locator("#saved")).to_contain_text("not saved")
    erase(page)
    expect(page.get_by_label("Good")).to_be_disabled()
    page.get_by_role("button", name="Save and recompute").click()
    expect(page.get_by_label("Unusable")).not_to_be_checked()
    page.get_by_label("Good").check()  # While the correction is measured.
    page.unroute("**/rating")
    assert saved_review(page, case) == {"Rating": "unusable", "RatedMask": "original", "Comment": ""}

    finish_correction(app.jobs, case.id)
    page.wait_for_selector("#tools:enabled")
    expect(page.get_by_label("Good")).to_be_checked()
    assert json.loads(case.review.read_text()) == {"Rating": "good", "RatedMask": "corrected", "Comment": ""}

    erase(page, 40)
    page.get_by_role("button", name="Save and recompute").click()
    page.get_by_role("button", name="Cancel").wait_for()
    finish_correction(app.jobs, case.id)
    page.wait_for_selector("#tools:enabled")
    expect(page.locator("#rating :checked")).to_have_count(0)
    assert json.loads(case.review.read_text())["Rating"] is None

    page.get_by_role("button", name="Go back to the automatic mask").click()
    expect(page.get_by_label("Unusable")).to_be_checked()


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
    expect(page.locator(".inputs")).to_contain_text('Pre-op scan: before.nii.gz, from DICOM series 1 "T1 MPRAGE"')


@pytest.mark.parametrize("held", ["**/files/postop*", "**/start"])
def test_a_scan_that_is_dropped_during_copying_is_used(app, scans, held):
    page, waiting = app.tab(), []
    page.route(held, lambda route: route.continue_() if waiting else waiting.append(route))
    start(page, "P 1", postop=scans[0])
    until(page, lambda: waiting)
    drop(page, "preop", scans[1])
    expect(page.locator("#preop .chosen")).to_contain_text("before")
    waiting[0].continue_()
    expect(page.locator(".inputs")).to_contain_text("Pre-op scan")
    assert [(case.label, *case.inputs) for case in app.store.cases()] == [("P1", "postop", "preop")]
    assert not app.store.uploads()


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
    until(page, lambda: list(app.store.root.glob("cases/*/upload/postop/*")))
    page.reload()
    until(page, lambda: not list(app.store.root.glob("cases/*")))
    assert asked == ["beforeunload"]


def test_a_deleted_cases_address_gets_a_page(app):
    page = app.tab("cases/0123456789ab/")
    expect(page.locator("main p")).to_have_text("There is no such case. It may have been deleted.")
