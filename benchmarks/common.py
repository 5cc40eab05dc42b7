"""What the benchmarks share."""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd

from resectionprep.imaging.conform import Source
from resectionprep.imaging.intensity import normalise, standardise
from resectionprep.imaging.preparation import locate, prepare
from resectionprep.imaging.template import shipped_template
from resectionprep.parcellation.regions import adopt


def arguments(description, work=True):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder with scans.tsv, train/ and test/")
    if work:
        parser.add_argument("work", type=Path, help="where the benchmark's files go")
    return parser


def command(name, *words):
    """Run one of the product's commands as a user would, and return its exit code."""
    return subprocess.run([Path(sys.executable).with_name(name), *map(str, words)], check=False).returncode


def prepared(scan):
    """The standardised image of a file or a volume, and its affine to the template."""
    if isinstance(scan, Path):
        return (found := prepare(scan)).image, found.to_template
    to_template, _, _ = locate(scan := normalise(scan), Path("an edited scan"))
    return standardise(scan, to_template, shipped_template()), to_template


def labels_of(path):
    return adopt(Source.open(path).read())


def link_subject(root, label, **sessions):
    """Add a subject to a BIDS data set of links."""
    root.mkdir(parents=True, exist_ok=True)
    (root / "dataset_description.json").write_text('{"Name": "Benchmark", "BIDSVersion": "1.10.0"}')
    for session, scan in sessions.items():
        link = root / f"sub-{label}/ses-{session}/anat/sub-{label}_ses-{session}_T1w.nii.gz"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(scan.resolve())


def show(table):
    print(table.round(3).to_string(), end="\n\n", flush=True)


def judge(targets):
    """Print (what, value, ">=" or "<=", target) rows, and return 1 if any target is missed."""
    table = pd.DataFrame(targets, columns=["measure", "value", "is", "target"]).set_index("measure")
    table["met"] = [value >= target if sign == ">=" else value <= target for value, sign, target in table.values]
    show(table)
    return int(not table["met"].all())
