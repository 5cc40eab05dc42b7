"""Time and memory of whole processes, from a cold start and an empty work folder. Run cases.py first, on idle cores."""

import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from common import arguments, judge, link_subject, show

from resectionprep.imaging.conform import Source, conform
from resectionprep.imaging.masks import dice, volume_mm3
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.volume import Grid

HERE, BIN = Path(__file__).parent, Path(sys.executable).parent
MASK = "label-resection_mask.nii.gz"
ALONE = ("--segment-only", "--ignore", "preop")


@dataclass
class Run:
    """`log` has each line with its time, and `memory` the GB of all processes together at each time."""

    seconds: float
    log: list[tuple[float, str]]
    memory: pd.Series

    def when(self, pattern):
        return [at for at, line in self.log if re.search(pattern, line)]


def measure(*words):
    began, log, memory = time.monotonic(), [], {}
    process = psutil.Popen([*map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    reader = threading.Thread(target=lambda: log.extend((time.monotonic() - began, line) for line in process.stdout))
    reader.start()
    while reader.is_alive():
        with suppress(psutil.NoSuchProcess):
            used = sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
            memory[time.monotonic() - began] = used / 2**30
        reader.join(0.05)
    if process.wait():
        sys.exit("".join(line for _, line in log))
    return Run(time.monotonic() - began, log, pd.Series(memory))


def ours(bids, out, *options, keep=False):
    if not keep:
        shutil.rmtree(out, ignore_errors=True)
    return measure(BIN / "resectionprep", bids, out, "participant", "--nprocs", 2, *options)


def anat(root, label, session, ending="T1w.nii.gz"):
    return root / f"sub-{label}/ses-{session}/anat/sub-{label}_ses-{session}_{ending}"


def heads(args):
    """A frozen case that nothing was tuned on, and two of the pairs."""
    frozen = pd.read_csv(HERE / "cases.tsv", sep="\t").query("operation == 'temporal_lobectomy' and slice_mm == 1")
    pairs = args.data / "test/pairs"
    found = [(args.work / "simulated", frozen["participant_id"].iloc[0][4:]), (pairs, "01"), (pairs, "03")]
    return found[: args.heads]


def stages(run):
    """Seconds for each stage. One that is first to need a library also loads it."""
    found = [(at, match[1]) for at, line in run.log if (match := re.search(r"DEBUG .* s  \S+\.(\w+)$", line))]
    ends, names = zip((run.when("started")[0], "start-up"), *found, (run.seconds, "saving and exit"), strict=True)
    return pd.Series(np.diff([0, *ends]), names).groupby(level=0, sort=False).sum()


def whole(args):
    rows, parts = {}, {}
    for bids, label in heads(args):
        files = (
            *(anat(bids, label, session) for session in ("postop", "preop")),
            anat(bids / "derivatives/truth", label, "postop", MASK),
        )
        words = (bids, args.work / "speed-out", "--participant-label", label)
        run, again = ours(*words, "-v"), ours(*words, keep=True)
        recipe = measure(sys.executable, HERE / "paper_recipe.py", *files)
        name = f"{bids.name} {label}"
        rows[name] = {"s": run.seconds, "GB": run.memory.max(), "again s": again.seconds}
        rows[name] |= {"recipe s": recipe.seconds, "recipe GB": recipe.memory.max()}
        parts[name] = stages(run)
    show(pd.DataFrame(parts))
    show(table := pd.DataFrame(rows).T.assign(share=lambda table: table["s"] / table["recipe s"]))
    return [
        ("share of the recipe's time", table["share"].max(), "<=", 1 / 8),
        ("peak memory (GB)", table["GB"].max(), "<=", 1.5),
        ("a finished subject again (s)", table["again s"].max(), "<=", 5),
    ]


def mask(args):
    rows = {}
    for bids, label in heads(args):
        run = ours(bids, args.work / "speed-out", *ALONE, "--participant-label", label)
        files = anat(bids, label, "postop"), args.work / "speed-out/resseg.nii.gz"
        peer = measure(args.resseg_python, HERE / "run_resseg.py", args.data, *files)
        rows[f"{bids.name} {label}"] = {
            "s": run.seconds,
            "GB": run.memory.max(),
            "resseg s": peer.seconds,
            "resseg GB": peer.memory.max(),
        }
    show(table := pd.DataFrame(rows).T.assign(share=lambda table: table["s"] / table["resseg s"]))
    return [("share of resseg's time", table["share"].max(), "<=", 1 / 6)]


def fine(args):
    scans = {}
    for session in ("preop", "postop"):
        scan = conform(anat(args.data / "test/pairs", "03", session))
        scans[session] = resample(scan, Grid.around(scan.grid.corners(), 0.5)).save(
            args.work / f"fine-{session}.nii.gz"
        )
    link_subject(args.work / "fine", "03", **scans)
    run = ours(args.work / "fine", args.work / "speed-out")
    print(f"0.5 mm scans of {Source.open(scans['postop']).grid.shape}: {run.seconds:.1f} s\n")
    ours(args.data / "test/pairs", args.work / "coarse-out", "--segment-only", "--participant-label", "03")
    masks = (Source.open(anat(args.work / f"{name}-out", "03", "postop", MASK)).read() for name in ("speed", "coarse"))
    change = 100 * abs(np.divide(*map(volume_mm3, masks)) - 1)
    return [("peak memory at 0.5 mm (GB)", run.memory.max(), "<=", 4), ("change of the cavity (%)", change, "<=", 2)]


def cohort(args):
    """Frozen cases on one core, and then two at once."""
    source, bids = args.work / "simulated", args.work / "cohort"
    for label in [path.name[4:] for path in sorted(source.glob("sub-*"))][: args.subjects]:
        link_subject(bids, label, **{session: anat(source, label, session) for session in ("preop", "postop")})
    one, two = (ours(bids, args.work / "cohort-out", "--nprocs", cores) for cores in (1, 2))
    edges = [0, *one.when("started")[1:], one.seconds]
    show(pd.DataFrame({"s": np.diff(edges), "GB": one.memory.groupby(pd.cut(one.memory.index, edges)).max().values}))
    further = (two.seconds - two.when("subjects have ended")[1]) / (args.subjects - 2)
    print(f"Each further subject, on two cores: {further:.1f} s. The target is 1/14 of the recipe, in the part `whole`")
    print(f"{args.subjects} subjects: {one.seconds:.0f} s on one core, {two.seconds:.0f} s on two")
    return [
        ("two cores against one, times as fast", one.seconds / two.seconds, ">=", 1.8),
        ("peak memory for each subject in work (GB)", two.memory.max() / 2, "<=", 1.5),
    ]


def start(args):
    """Up to the line that says that the subject has started."""
    seconds, scan = {}, anat(args.data / "test/pairs", "04", "postop")
    for count in (5, 2000):
        for number in range(count):
            link_subject(args.work / f"many-{count}", f"{number:04}", postop=scan)
        run = ours(args.work / f"many-{count}", args.work / "speed-out", *ALONE, "--participant-label", "0003")
        seconds[count] = run.when("started")[0]
    show(pd.Series(seconds))
    helps = {path.name: min(measure(path, "--help").seconds for _ in range(3)) for path in BIN.glob("resectionprep*")}
    show(pd.Series(helps))
    return [
        ("start among 2,000 (s)", seconds[2000], "<=", seconds[5] + 0.3),
        ("slowest --help (s)", max(helps.values()), "<=", 0.3),
    ]


def repeat(args):
    """The same seed on one thread, twice; then two threads, twice."""
    tables, masks = [], []
    for cores in (1, 1, 2, 2):
        ours(args.data / "test/pairs", out := args.work / "speed-out", "--participant-label", "03", "--nprocs", cores)
        table = pd.read_csv(anat(out, "03", "postop", "seg-DKT_desc-remnant_volumes.tsv"), sep="\t")
        tables.append(table["resected_percent"])
        masks.append([Source.open(anat(out, "03", "postop", at + MASK)).read().data > 0 for at in ("", "space-preop_")])
    rows = {
        name: {"points": (tables[a] - tables[b]).abs().max()}
        | dict(zip(("cavity Dice", "removed Dice"), map(dice, masks[a], masks[b]), strict=True))
        for name, a, b in (("1 and 1", 0, 1), ("2 and 2", 2, 3), ("1 and 2", 0, 2))
    }
    show(pd.DataFrame(rows).T)
    return [("difference on one thread (points)", rows["1 and 1"]["points"], "<=", 0)]


if __name__ == "__main__":
    parser, parts = arguments(__doc__), {part.__name__: part for part in (whole, mask, fine, cohort, start, repeat)}
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--heads", type=int, default=3, help="in the parts `whole` and `mask`")
    parser.add_argument("--subjects", type=int, default=6, help="in the part `cohort`")
    parser.add_argument("--resseg-python", type=Path, help="the Python of resseg's environment; see rivals.py")
    args = parser.parse_args()
    if "mask" in args.only and not args.resseg_python:
        parser.error("the part `mask` needs --resseg-python")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    sys.exit(judge([row for name in args.only for row in parts[name](args)]))
