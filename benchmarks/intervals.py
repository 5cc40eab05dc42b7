"""Fit the widths of the percentages' intervals, on simulated operations in people who were held out of training.

CORPUS is the folder `corpus` that the training recipe leaves in its work folder. Of those people, one has DKT labels of
FreeSurfer's, and is operated on. The elastic collapse is left out. collapse.py and cavities.py test the result.
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import show

from resectionprep.cavity import networks
from resectionprep.data import DATA
from resectionprep.imaging.preparation import with_dark_fluid
from resectionprep.imaging.resampling import resample_labels
from resectionprep.imaging.template import FINE, shipped_template
from resectionprep.networks.folder import Network
from resectionprep.parcellation import builtin
from resectionprep.parcellation.regions import adopt, indices
from resectionprep.registration.scans import deformable
from resectionprep.remnants import estimate, intervals
from resectionprep.remnants.removal import removed_tissue
from resectionprep.remnants.table import label_volumes
from resectionprep.system.resources import limit_threads
from resectionprep.training import corpus
from resectionprep.training.centre.comparison import segment
from resectionprep.training.examples import research_head
from resectionprep.training.simulation.collapse import KINDS
from resectionprep.training.simulation.operations import plan
from resectionprep.training.simulation.patient import simulate
from resectionprep.training.simulation.scanner import Scanner

OPERATIONS = ("temporal_lobectomy", "amygdalohippocampectomy", "lobectomy")
PLACED = np.eye(4), shipped_template()


def percent(labels, removed):
    volumes, _ = label_volumes(labels, removed)
    return (100 * volumes["resected_mm3"] / volumes["preop_mm3"]).drop(indices("fluid"), errors="ignore")


def errors(patient, true_labels):
    """For each touched region, with a pre-op scan and without: the percentage's error, and its exposure."""
    model, postop = networks.open_model(DATA / "cavity"), patient.postop
    after, before = (networks.network_view(scan, np.eye(4)) for scan in (postop, patient.preop))
    cavity = postop.with_data(segment(model, after, before, *networks.find(after, None, model["finder"]))[0].view("u1"))
    collapse, nothing = estimate.estimate_collapse(postop, cavity, *PLACED), cavity.with_data(0 * cavity.data)
    filled = estimate.fill_cavity(*estimate.before_collapse(postop, cavity, collapse), *PLACED)
    warp = deformable(postop, patient.preop, np.eye(4), cavity, PLACED[1].brain_of(np.eye(4)))
    true = percent(true_labels, patient.removed.with_data(patient.removed.data > 0.5))
    for estimated, preop, moved in ((False, patient.preop, warp), (True, filled, collapse)):
        labels = builtin.parcellate(preop, np.eye(4), FINE, Network.of(builtin.WEIGHTS)).labels
        removed = removed_tissue(cavity, moved, after, with_dark_fluid(preop, np.eye(4)), labels, nothing, nothing)
        rows = pd.DataFrame({"true": true, "found": percent(labels, removed)}).dropna().query("true >= 1 or found >= 1")
        yield rows.join(intervals.exposure(labels, removed)).assign(
            estimated=estimated, error=rows["found"] - rows["true"]
        )


def fitted(rows):
    """The narrowest widths that hold nine in ten."""
    found = []
    for ratio in (4, 8, 12, 16, 24, 32, 48):
        wall_mm = (rows["error"].abs() / (unit := intervals.half_width(rows, 1, ratio))).quantile(0.9)
        found.append({"wall_mm": wall_mm, "borders": wall_mm * ratio, "mean half": wall_mm * unit.mean()})
    scores = {"n": len(rows), "mae": rows["error"].abs().mean(), "bias": rows["error"].mean()}
    return pd.Series(min(found, key=lambda one: one["mean half"]) | scores)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    limit_threads()
    (person,) = (one for one in corpus.people(parser.parse_args().corpus) if one.held_out and one.protocol == "dkt")
    head, labels, tables = research_head(person), resample_labels(adopt(person.labels), FINE), []
    for seed, (operation, kind) in enumerate(product(OPERATIONS, [kind for kind in KINDS if kind != "elastic"])):
        rng = np.random.default_rng(seed)
        scanners = tuple(replace(Scanner.draw(rng, 0.6), slice_mm=0) for _ in range(2))
        sites = plan(head, operation, rng)
        patient = simulate(head, sites, FINE, rng, varied=False, filling="fluid", scanners=scanners, falling=kind)
        tables += [rows.assign(kind=kind) for rows in errors(patient, labels)]
    table = pd.concat(tables)
    show(table.pivot_table("error", "estimated", "kind"))
    show(table.groupby("estimated").apply(fitted))
