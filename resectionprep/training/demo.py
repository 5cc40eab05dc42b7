"""The demo's patients: the ICBM152 brain that nilearn ships, in a drawn skull and scalp."""

import json
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.errors import UsageError
from resectionprep.imaging.intensity import normalise, standardise
from resectionprep.imaging.masks import on_grid
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.template import HEAD, shipped_template, template_labels
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.system.tables import write_table
from resectionprep.training.simulation.appearance import blend
from resectionprep.training.simulation.dataset import start_dataset, write_patient
from resectionprep.training.simulation.fields import noise, soft_step
from resectionprep.training.simulation.head import Head
from resectionprep.training.simulation.operations import plan
from resectionprep.training.simulation.patient import simulate
from resectionprep.training.simulation.scanner import Scanner

_NAME = "resectionprep demo: a simulated temporal lobectomy"
_SPACING_MM = 1.3
# Brightness by millimetres from the brain: fluid, bone, marrow, bone, fat, skin and air.
_LAYERS = (
    (0, 0.2),
    (2.5, 0.2),
    (3.5, 0.08),
    (5, 0.1),
    (6.5, 0.65),
    (8, 0.1),
    (9.5, 0.1),
    (12, 1.5),
    (15, 0.6),
    (17, 0),
)


def demo_head() -> Head:
    from nilearn.datasets import load_mni152_template

    image, template = load_mni152_template(resolution=1), shipped_template()
    brain = normalise(Volume(image.get_fdata(dtype=np.float32), image.affine))
    grid = Grid.around(HEAD.corners(), _SPACING_MM)
    brain = resample(standardise(brain, np.eye(4), template), grid)
    outside_mm = resample(template.outside_mm, grid).smoothed(4.5).data
    average, (_, y, z) = resample(template.head, grid).data, grid.coordinates()
    vault = soft_step(z - 0.25 * y + 30, 14)  # Above the skull's base.
    layers = np.interp(outside_mm, *np.transpose(_LAYERS)) * (1 + 0.1 * noise(grid, 6, np.random.default_rng(0)))
    around = blend(average * (0.3 + 0.6 * soft_step(outside_mm - 9, 6)), layers.astype(np.float32), vault)
    labels = resample(template_labels(), grid, order=0)
    return Head.of(brain.with_data(np.maximum(brain.data, around * (brain.data < 0.2))), labels)


def _start(root: Path, name: str) -> None:
    description = root / "dataset_description.json"
    ours = description.exists() and json.loads(description.read_bytes()).get("Name") == name
    if root.exists() and any(root.iterdir()) and not ours:
        raise UsageError(f"{root} already holds something else. Give the demo a new folder.")
    start_dataset(root, name)


def _operate(root: Path, label: str, head: Head, operation: str, rng: np.random.Generator) -> Volume:
    """Write a patient, and return the share of each of the `head`'s voxels that was removed."""
    scanners = Scanner(noise=0.015), Scanner(landmarks=(0, 0.18, 0.57, 1, 2.5), bias=0.05, noise=0.025)
    sites = plan(head, operation, rng)
    patient = simulate(head, sites, head.image.grid, rng, varied=False, filling="fluid", scanners=scanners)
    write_patient(root, label, patient, np.diag([0.92, 0.92, 0.87, 1]), rng, (1.2, 1.2, 1.5), (1.2, 1.2, 1.2))
    return patient.removed


def write_demo(root: Path) -> None:
    """Write a BIDS data set with one subject, `demo`, and its true masks."""
    _start(root, _NAME)
    _operate(root, "demo", demo_head(), "temporal_lobectomy", np.random.default_rng(2))


def write_demo_cohort(root: Path, count: int) -> None:
    """The same for `count` patients, with outcomes. Removing the hippocampus makes a good one likely."""
    _start(root, f"resectionprep demo: {count} simulated patients")
    head, rng, labels = demo_head(), np.random.default_rng(3), [f"{number:02}" for number in range(1, count + 1)]
    hippocampi = on_grid(head.region((17, 53)), head.image.grid).data > 0
    operations = cycle(("temporal_lobectomy", "lesionectomy", "amygdalohippocampectomy"))
    removed = np.array([_operate(root, label, head, next(operations), rng).data[hippocampi].sum() for label in labels])
    chance = 2 * removed / removed.max() + rng.normal(0, 0.4, count)
    free = chance >= np.median(chance)
    people = {"participant_id": [f"sub-{label}" for label in labels], "age": rng.integers(18, 60, count)}
    people["sex"] = rng.choice(["F", "M"], count)
    people["engel"] = np.where(free, rng.choice(["IA", "IB"], count), rng.choice(["IIA", "IIIA", "IVB"], count))
    write_table(pd.DataFrame(people), root / "participants.tsv")
