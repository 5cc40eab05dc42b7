"""Wall-clock time of the web app and of resectionprep-scan on one pair of scans. Run it on idle cores."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
from common import command, judge

PAPERS_S = 259  # The mean of Arnold et al. (2022), on their hardware.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(method, url, body=None):
    with OPENER.open(
        urllib.request.Request(url, body, {"Content-Type": "application/octet-stream"}, method=method)
    ) as answer:
        return answer.read()


def result(case):
    """Wait as the page does, and fetch the table."""
    while (state := json.loads(call("GET", f"{case}state")))["busy"]:
        time.sleep(0.5)
    if state["status"] != "done":
        sys.exit(call("GET", f"{case}download/log").decode())
    return call("GET", f"{case}download/tsv")


def time_app(link, scans):
    began = time.monotonic()
    case = urllib.parse.urljoin(link, json.loads(call("POST", f"{link}cases"))["url"])
    for role, scan in scans.items():
        call("PUT", f"{case}files/{role}?name={urllib.parse.quote(scan.name)}", scan.read_bytes())
    call("POST", f"{case}start")
    table, first_s = result(case), time.monotonic() - began

    mask = np.frombuffer(call("GET", f"{case}mask"), np.uint8).copy()
    mask[np.flatnonzero(mask)[: mask.sum() // 10]] = 0  # Its lowest tenth.
    began = time.monotonic()
    call("PUT", f"{case}mask", mask.tobytes())
    if result(case) == table:
        sys.exit("The correction did not change the table.")
    return first_s, time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("postop", type=Path)
    parser.add_argument("preop", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        if command("resectionprep-scan", args.postop, "--preop", args.preop, "-o", f"{folder}/out"):
            return 1
        scan_s = time.monotonic() - began
        words = [Path(sys.executable).with_name("resectionprep-gui"), "--no-browser", "--cases-dir", f"{folder}/cases"]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as app:
            try:
                first_s, again_s = time_app(app.stdout.readline().split()[1], vars(args))
            finally:
                app.terminate()
    return judge(
        [
            ("resectionprep-scan (s)", scan_s, "<=", PAPERS_S),
            ("upload to result (s)", first_s, "<=", PAPERS_S),
            ("correction to table (s)", again_s, "<=", first_s),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
