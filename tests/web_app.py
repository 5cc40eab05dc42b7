"""What the web app's tests share: browsers, the real command, and studies that need no job to run."""

import json
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import psutil
from conftest import anat, command, program
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from resectionprep.bids.records import Record
from resectionprep.web.app import create_app
from resectionprep.web.cases.migration import migrate
from resectionprep.web.cases.store import Store
from resectionprep.web.jobs import Jobs
from resectionprep.web.study import Study

PATIENCE_MS = 300_000
expect.set_options(timeout=PATIENCE_MS / 2)


@contextmanager
def launched():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        yield browser
        browser.close()


@contextmanager
def watched_tab(browser, link, path="", **options):
    """A tab that agrees to every question, and must meet no error and load nothing from outside `link()`."""
    faults = []
    tab = browser.new_page(viewport={"width": 1280, "height": 720}, **options)
    tab.set_default_timeout(PATIENCE_MS)
    tab.on("dialog", lambda dialog: dialog.accept())
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    tab.on("request", lambda sent: sent.url.startswith((link(), "data:", "blob:")) or faults.append(sent.url))
    tab.goto(link() + path)
    yield tab
    tab.close()
    assert not faults


class Command:
    """`resectionprep-gui`, running."""

    def __init__(self, *words):
        self.words = command("resectionprep-gui", "--no-browser", *words)
        self.start()

    def start(self):
        self.process = psutil.Popen(self.words, stdout=subprocess.PIPE, text=True, umask=0)
        self.link = self.process.stdout.readline().split()[1]

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=60)


@contextmanager
def served(app, browser=None):
    """An app in this process, whose jobs stay in the queue. `tab` opens one of its pages."""
    with ExitStack() as held:
        server = make_server("127.0.0.1", 0, app, threaded=True)
        Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        held.callback(server.server_close)
        held.callback(server.shutdown)
        link = f"http://127.0.0.1:{server.port}/token/"
        yield SimpleNamespace(
            link=link,
            tab=lambda path="", **options: held.enter_context(watched_tab(browser, lambda: link, path, **options)),
            **vars(app.extensions["site"]),
        )


@contextmanager
def own_app(root):
    """The app on a folder of cases, as the command sets it up."""
    with Store(root).opened() as store:
        jobs = Jobs(store.study, store.jobs, 1, store.settings)
        for label in migrate(store):
            jobs.submit(label)
        yield create_app(jobs, "token", store)


def released(root):
    """What release 70ae1fb really wrote: `bids`, `out`, `model` and `cases`."""
    shutil.unpack_archive(Path(__file__).parent / "released/70ae1fb.tar.xz", root, filter="data")
    return root


def clone(root, label):
    """Give the data set `bids` and its results in `out` another subject like sub-demo."""
    for path in (path for folder in ("bids", "out") for path in sorted((root / folder).rglob("sub-demo*.*"))):
        target = root / str(path.relative_to(root)).replace("sub-demo", f"sub-{label}")
        target.parent.mkdir(parents=True, exist_ok=True)
        content = path.read_bytes()
        target.write_bytes(content.replace(b"sub-demo", f"sub-{label}".encode()) if path.suffix == ".json" else content)


def amend(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def small_cohort(root):
    """The app on release 70ae1fb's results: sub-a is estimated, sub-b has failed QC, and sub-c's run has failed."""
    out = released(root) / "out"
    for label in "ab":
        clone(root, label)
    amend(anat(out, "a", "postop", "label-resection_mask.json"), Basis="networks, preop estimated")
    doubt = {"Check": "cavity_cut", "Level": "fail", "Value": 9, "Message": "<b>It is cut.</b>"}
    amend(anat(out, "b", "postop", "label-resection_mask.json"), QC={"Status": "fail", "Findings": [doubt]})
    Record(out, "c").fail("Its scan is blank.")
    return create_app(Jobs(Study(root / "bids", out), root / "jobs"), "token")


def start(page, name, **files):
    page.fill("[name=name]", name)
    for role, path in files.items():
        page.set_input_files(f"#{role} .{'folder' if path.is_dir() else 'file'}", path)
    page.locator("#start").click()


def until(page, condition):
    for _ in range(2400):
        if condition():
            return
        page.wait_for_timeout(50)
    raise AssertionError("It did not happen.")


def spot(page, across=0, down=0):
    """A point of the window, in pixels from the middle of the first slice."""
    box = page.locator("#stage canvas").first.bounding_box()
    return box["x"] + box["width"] / 2 + across, box["y"] + box["height"] / 2 + down
