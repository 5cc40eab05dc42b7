"""Wall-clock time of the web app, in Chromium, on one pair of scans. Run it on idle cores.

The cohort is that pair's results, 500 times over.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from common import command, judge, link_subject
from playwright.sync_api import sync_playwright

PAPERS_S = 259  # The mean of Arnold et al. (2022), on their hardware.
PATIENTS, LOOK_S = 500, 2  # A quick reviewer looks at each case for this long.


@contextmanager
def app(*words):
    """A browser's tab, and the link of `resectionprep-gui` with these arguments."""
    words = [Path(sys.executable).with_name("resectionprep-gui"), "--no-browser", *words]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as running, sync_playwright() as playwright:
        try:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.set_default_timeout(600_000)
            yield page, running.stdout.readline().split()[1]
        finally:
            running.terminate()


def seconds(page, act, condition):
    began = time.monotonic()
    act()
    page.evaluate(f"async () => {{ while (!({condition})) await new Promise(requestAnimationFrame); }}")
    return time.monotonic() - began


def multiply(root):
    """Copy the records of sub-001 for the other patients, and link its other files."""
    for path in [path for path in root.rglob("[!.]*") if path.is_file() and "sub-001" in str(path)]:
        for label in (f"sub-{number:03}" for number in range(2, PATIENTS + 1)):
            (target := Path(str(path).replace("sub-001", label))).parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".json":
                target.write_text(path.read_text().replace("sub-001", label))
            else:
                target.symlink_to(path)


def review(root):
    shown, enabled = "document.querySelector('#stage').dataset.shown", "!document.querySelector('#undo').disabled"
    with app(root / "bids", root / "out") as (page, link):
        list_s = seconds(page, lambda: page.goto(link), f"document.querySelectorAll('.case').length === {PATIENTS}")
        page.click("#begin")
        page.wait_for_selector("#rating:enabled")
        next_s, click_s = [], []
        for _ in range(12):
            page.wait_for_timeout(1000 * LOOK_S)
            next_s.append(
                seconds(page, lambda: page.keyboard.press("1"), f"{shown} !== {json.dumps(page.evaluate(shown))}")
            )
        page.keyboard.press("r")
        for _ in range(4):
            page.wait_for_timeout(1000 * LOOK_S)
            click_s.append(seconds(page, lambda: click_the_cavity(page), enabled))
            page.click("#undo")
        page.keyboard.press("e")
        click_the_cavity(page)
        table_s = seconds(page, lambda: page.click("#save"), "document.querySelector('#outdated').hidden")
        reports_s = table_s + seconds(page, lambda: None, "!document.querySelector('#downloads').inert")
    print(f"Correction to reports: {reports_s:.1f} s")
    print(f"Next case: {[round(s, 2) for s in next_s]}\nClicks: {[round(s, 2) for s in click_s]}")
    return [
        (f"list of {PATIENTS} (s)", list_s, "<=", 2),
        ("next case, median (s)", statistics.median(next_s), "<=", 0.5),
        ("click to outline, median (s)", statistics.median(click_s), "<=", 1.5),
        ("correction to table (s)", table_s, "<=", 4),
    ]


def click_the_cavity(page):
    """Zoomed in, a slice has the place that the case opened on in its middle."""
    page.locator("[name=zoom]").fill("6")
    page.locator("#stage canvas").first.click()


def upload(folder, scans):
    with app("--cases-dir", folder) as (page, link):
        page.goto(link)
        for role, scan in scans.items():
            page.set_input_files(f"#{role} .file", scan)
        began = time.monotonic()
        page.click("#start")
        page.wait_for_selector("#tools:enabled")
        return [("upload to result (s)", time.monotonic() - began, "<=", PAPERS_S)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("postop", type=Path)
    parser.add_argument("preop", type=Path)
    scans = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as folder:
        link_subject((root := Path(folder)) / "bids", "001", **scans)
        if command("resectionprep", root / "bids", root / "out", "participant"):
            return 1
        multiply(root)
        return judge([*review(root), *upload(root / "cases", scans)])


if __name__ == "__main__":
    sys.exit(main())
