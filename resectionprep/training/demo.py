"""The demo's patient: the ICBM152 brain that nilearn ships, in a drawn skull and scalp."""

import json
from pathlib import Path

import numpy as np

from resectionprep.errors import UsageError
from resectionprep.imaging.intensity import normalise, standardise
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.template import HEAD, shipped_template, template_labels
from resectionprep.imaging.volume import Grid, Volume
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


def write_demo(root: Path) -> None:
    """Write a BIDS data set with one subject, `demo`, and its true masks."""
    description = root / "dataset_description.json"
    ours = description.exists() and json.loads(description.read_bytes()).get("Name") == _NAME
    if root.exists() and any(root.iterdir()) and not ours:
        raise UsageError(f"{root} already holds something else. Give the demo a new folder.")
    rng, head = np.random.default_rng(2), demo_head()
    scanners = Scanner(noise=0.015), Scanner(landmarks=(0, 0.18, 0.57, 1, 2.5), bias=0.05, noise=0.025)
    sites = plan(head, "temporal_lobectomy", rng)
    patient = simulate(head, sites, head.image.grid, rng, varied=False, filling="fluid", scanners=scanners)
    start_dataset(root, _NAME)
    write_patient(root, "demo", patient, np.diag([0.92, 0.92, 0.87, 1]), rng, (1.2, 1.2, 1.5), (1.2, 1.2, 1.2))
