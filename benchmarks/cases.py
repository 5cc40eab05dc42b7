"""Make the frozen benchmark: simulated operations in the 1 mm test heads, as a BIDS data set with its truth.

cases.tsv fixes each case and records its cavity's volume, so a change to the simulator cannot pass unseen.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, labels_of

from resectionprep.imaging.conform import conform
from resectionprep.imaging.intensity import normalise, standardise
from resectionprep.imaging.template import HEAD, shipped_template
from resectionprep.imaging.volume import Grid
from resectionprep.training.simulation.dataset import start_dataset, write_patient
from resectionprep.training.simulation.head import Head
from resectionprep.training.simulation.operations import plan
from resectionprep.training.simulation.patient import simulate
from resectionprep.training.simulation.scanner import Scanner

CASES = Path(__file__).with_name("cases.tsv")


def frozen_heads(data):
    """By name: the head and its labels in template space, and the affine back to life size.

    heads.json fixes their affines to the template, so that a new locator does not change the cases.
    """
    heads = {}
    for name, affine in json.loads(CASES.with_name("heads.json").read_text()).items():
        stem, to_template = data / "test/heads_1mm" / name, np.array(affine)
        image = standardise(normalise(conform(f"{stem}_T1w.nii.gz")), to_template, shipped_template())
        labels = labels_of(f"{stem}_dkt_dseg.nii.gz").moved(to_template)
        heads[name] = Head.of(image.moved(to_template), labels), labels, np.linalg.inv(to_template)
    return heads


def make(data, root, cases):
    """Write the cases, and return their cavities' volumes in ml."""
    start_dataset(root, "Simulated operations in real heads")
    heads, volumes = frozen_heads(data), []
    for case in cases.itertuples():
        (head, labels, to_head), rng = heads[case.head], np.random.default_rng(case.seed)
        scanners = tuple(replace(Scanner.draw(rng, 0.6), slice_mm=0) for _ in range(2))
        sites, grid = plan(head, case.operation, rng), Grid.around(HEAD.corners(), 1.1)
        options = {"filling": case.filling, "scanners": scanners, "falling": getattr(case, "falling", "contraction")}
        patient = simulate(head, sites, grid, rng, varied=False, **options)
        label = case.participant_id.removeprefix("sub-")
        write_patient(root, label, patient, to_head, rng, (1, 1, case.slice_mm), labels=labels)
        volumes.append(patient.cavity.data.sum() * patient.cavity.moved(to_head).grid.voxel_mm3 / 1000)
    groups = cases.filter(["participant_id", "operation", "filling", "slice_mm", "falling"])
    groups.to_csv(root / "participants.tsv", sep="\t", index=False)
    return np.array(volumes)


if __name__ == "__main__":
    args, cases = arguments(__doc__).parse_args(), pd.read_csv(CASES, sep="\t")
    if not np.allclose(make(args.data, args.work / "simulated", cases), cases["cavity_ml"], rtol=0.03, atol=0.02):
        sys.exit("The cavities are not those of cases.tsv: figures from before and after cannot be compared.")
