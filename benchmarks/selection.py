"""Score cavity models and the collapse fit on the people held out of training, to choose between designs.

CORPUS is the folder `corpus` that the training recipe leaves in its work folder. The scans stay in template space, so
this is quicker than the pipeline. Figures to report come from cavities.py.
"""

import argparse
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from common import show

from resectionprep.cavity import components, networks
from resectionprep.imaging import registration
from resectionprep.imaging.masks import dice, volume_mm3
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.template import FINE, shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.remnants.removal import removed_tissue
from resectionprep.training import corpus
from resectionprep.training.simulation.head import Head
from resectionprep.training.simulation.operations import TEMPLATE_ML_PER_ML, plan
from resectionprep.training.simulation.patient import simulate
from resectionprep.training.simulation.scanner import Scanner

OPERATIONS = 6 * [
    "temporal_lobectomy", "ablation", "small_lesionectomy", "amygdalohippocampectomy", "lesionectomy", "two_sites",
    "lobectomy",
]  # fmt: skip


def cases(people, work):
    """Simulated operations in the 1 mm heads with a skull; they are made once."""
    work.mkdir(parents=True, exist_ok=True)
    people, heads = [person for person in people if person.fine and person.skull], {}
    for number, (operation, person) in enumerate(zip(OPERATIONS, cycle(people))):
        if not (path := work / f"{number:02}-{operation}.npz").exists():
            head = heads[person] = heads.get(person) or Head.of(person.image, person.model_labels)
            rng = np.random.default_rng(number)
            scanners = Scanner.draw(rng, 0.3), Scanner.draw(rng, 0.7)
            patient = simulate(head, plan(head, operation, rng), FINE, rng, varied=False, scanners=scanners)
            arrays = {name: volume.data.astype(np.float16) for name, volume in vars(patient).items()}
            np.savez(path, labels=resample(person.model_labels, FINE, order=0).data, **arrays)
        with np.load(path) as arrays:
            yield path.stem, {k: Volume(a if k == "labels" else np.float32(a), FINE.affine) for k, a in arrays.items()}


def segment(model, postop, preop=None):
    found = networks.find(postop, preop, model["finder"])
    views = [networks.outline(s, v, model[v]) for v, s in networks.export_slices(postop, preop, found).items()]
    return components.credible(networks.vote(*views), found, 1 / TEMPLATE_ML_PER_ML, paired=bool(preop)).data > 0.5


def score_model(folder, people, work):
    model, rows = networks.open_model(folder), {}
    for name, case in cases(people, work):
        truth, paired = case["cavity"].data > 0.5, segment(model, case["postop"], case["preop"])
        rows[name] = {
            "paired": dice(paired, truth),
            "volume ratio": paired.sum() / truth.sum(),
            "alone": dice(segment(model, case["postop"]), truth),
            "cavity on pre-op": float(segment(model, case["preop"]).any()),
        }
    wrong = sum(segment(model, resample(person.image, FINE)).any() for person in people)
    print(f"{folder}: {wrong} of {len(people)} real intact heads get a cavity")
    return rows


def score_collapse(people, work):
    """The removed tissue, given the true cavity."""
    rows, brain = {}, shipped_template().brain_of(np.eye(4))
    for name, case in cases(people, work):
        cavity, removed = (case[part].with_data(case[part].data > 0.5) for part in ("cavity", "removed"))
        warp = registration.deformable(case["postop"], case["preop"], np.eye(4), cavity, brain)
        found = removed_tissue(cavity, warp, case["postop"], case["preop"], case["labels"], case["earlier"])
        rows[name] = {"Dice": dice(found.data, removed.data), "volume ratio": volume_mm3(found) / volume_mm3(removed)}
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path, help="where the cases are kept")
    parser.add_argument("--model", type=Path, help="the cavity model to score; without one, the collapse fit is scored")
    args = parser.parse_args()
    held_out = [person for person in corpus.people(args.corpus) if person.held_out]
    rows = score_model(args.model, held_out, args.work) if args.model else score_collapse(held_out, args.work)
    table = pd.DataFrame(rows).T
    show(pd.concat([table, table.agg(["median", "mean", "min"])]))
