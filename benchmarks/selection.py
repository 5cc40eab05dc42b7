"""Score a cavity model and its QC on the people held out of training, to choose between designs and limits.

CORPUS is the folder `corpus` that the training recipe leaves in its work folder. The scans stay in template space, so
this is quicker than the pipeline. Figures to report come from cavities.py and hospital.py.
"""

import argparse
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from common import show
from hospital_cases import HARD_OPERATIONS

from resectionprep import qc
from resectionprep.cavity import networks
from resectionprep.imaging.masks import dice
from resectionprep.imaging.template import FINE
from resectionprep.imaging.volume import Volume
from resectionprep.training import corpus
from resectionprep.training.centre.comparison import segment
from resectionprep.training.examples import research_head
from resectionprep.training.simulation.operations import plan
from resectionprep.training.simulation.patient import simulate

CASES = 63


def cases(people, work):
    """Hard simulated operations in the held-out heads with a skull; they are made once."""
    work.mkdir(parents=True, exist_ok=True)
    people = [person for person in people if person.fine and person.skull]
    for number, operation in zip(range(CASES), cycle(HARD_OPERATIONS)):
        if not (path := work / f"{number:02}-{operation}.npz").exists():
            head, rng = research_head(people[number // 2 % len(people)]), np.random.default_rng(number)
            patient = vars(simulate(head, plan(head, operation, rng), FINE, rng))
            np.savez(path, **{name: v.data.astype(np.float16) for name, v in patient.items() if isinstance(v, Volume)})
        with np.load(path) as arrays:
            yield path.stem, {name: Volume(np.float32(array), FINE.affine) for name, array in arrays.items()}


def score_model(folder, people, work):
    model, rows, dark = networks.open_model(folder), {}, networks.expects_dark_fluid(folder)
    for name, case in cases(people, work):
        postop, preop = (networks.network_view(case[scan], np.eye(4), dark) for scan in ("postop", "preop"))
        first_look = networks.find(postop, None, model["finder"])
        for mode, before in (("paired", preop), ("alone", None)):
            mask, measures = segment(model, postop, before, *first_look)
            status = qc.status(qc.findings(measures), mask.any())
            rows[name, mode] = {
                "dice": dice(mask, case["cavity"].data > 0.5),
                "passed": float(status == qc.PASS),
            } | measures
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path, help="where the cases and the table are kept")
    parser.add_argument("model", type=Path, help="the cavity model to score")
    args = parser.parse_args()
    table = score_model(args.model, [person for person in corpus.people(args.corpus) if person.held_out], args.work)
    table.to_csv(args.work / "scores.tsv", sep="\t")
    show(table["dice"].groupby(level=1).agg(["size", "median", "mean"]))
    show(table.groupby(pd.cut(table["dice"], [-1, 0.7, 0.9, 1]))["passed"].agg(["size", "mean"]))
