"""What the web app's tests share: a browser, and cases that are finished without running a job."""

import shutil
from contextlib import contextmanager

import numpy as np
from conftest import program, scans
from playwright.sync_api import expect, sync_playwright

from resectionprep.cavity.supplied import checksum, read_mask
from resectionprep.imaging.volume import bounding_box
from resectionprep.system.files import read_sidecar, sidecar_of, write_json

PATIENCE_MS = 400_000
expect.set_options(timeout=PATIENCE_MS / 4)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=["--enable-unsafe-swiftshader"])
        yield browser
        browser.close()


@contextmanager
def watched_tab(browser, link, path=""):
    """A tab that agrees to every question, and must meet no error and load nothing from outside `link()`."""
    faults = []
    tab = browser.new_page(viewport={"width": 1100, "height": 600}, reduced_motion="reduce")
    tab.set_default_timeout(PATIENCE_MS)
    tab.on("dialog", lambda dialog: dialog.accept())
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    tab.on("request", lambda sent: sent.url.startswith((link(), "data:", "blob:")) or faults.append(sent.url))
    tab.goto(link() + path)
    yield tab
    tab.close()
    assert not faults


def start(page, name, **files):
    page.fill("[name=name]", name)
    for role, path in files.items():
        page.set_input_files(f"#{role} .{'folder' if path.is_dir() else 'file'}", path)
    page.get_by_role("button", name="Start").click()


def stored_case(store, demo, case_id="0123456789ab"):
    """The demo's results as a case, with its record as the first release wrote it. The viewer has the cavity alone."""
    folder = store.root / "cases" / case_id
    shutil.copytree(demo / "out", folder / "original", ignore=shutil.ignore_patterns("*.h5"))
    (folder / "inputs/postop").mkdir(parents=True)
    shutil.copy(scans(demo)["postop"], folder / "inputs/postop/DOE_JANE.nii.gz")
    options = {"own_mask": False, "registration": "deformable", "parcellation": "builtin", "one_cavity": False}
    record = {"name": "demo", "label": "demo", "options": options, "created": 1.7e9, "queued": 1.7e9, "status": "done"}
    files = {"received": {"postop": [1, 3000]}, "inputs": {"postop": "inputs/postop/DOE_JANE.nii.gz"}}
    write_json(folder / "case.json", record | {"error": "", "revision": 1} | files)
    case = store.find(case_id)
    _write_viewer(case.original, read_mask(case.output("cavity")))
    return case


def _write_viewer(results, mask):
    box, folder = bounding_box(mask.data), results / "sub-demo/viewer"
    inside = mask.crop(box)
    middle, parts = np.array(inside.grid.shape) // 2, {"start": [part.start for part in box], "places": {}}
    sites = [{"title": "Right, 30 ml", "place": middle.tolist()}, {"title": "Left, 0.06 ml", "place": [1, 1, 1]}]
    write_json(folder / "box.json", parts | {"shape": inside.grid.shape, "middle": middle.tolist(), "sites": sites})
    for name, data in {
        "postop": inside.data * 99,
        "mask": inside.data,
        "labels": np.where(inside.data, 53, 17),
    }.items():
        inside.with_data(data.astype(np.uint8)).save(folder / f"{name}.nii.gz")


def finish_correction(jobs, case_id):
    """Stand in for the job that measures a case's draft: the results are the first ones, with the new mask."""
    with jobs.store.lock:
        case = jobs.store.find(case_id)
        made, mask = shutil.copytree(case.original, case.folder / "unfinished"), read_mask(case.draft)
        cavity = shutil.copy(case.draft, case.output("cavity", made))
        write_json(sidecar_of(cavity), read_sidecar(cavity) | {"VoxelChecksum": checksum(mask)})
        _write_viewer(made, mask)
        jobs._finish(case, 0)
