"""Training the network that aligns a head to the template."""

from collections.abc import Iterator

import numpy as np
from keras import ops
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from resectionprep.imaging import alignment
from resectionprep.imaging.alignment import CANONICAL, CENTRE, SCALE_MM
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.networks.unet import UNet
from resectionprep.training.corpus import Person
from resectionprep.training.fitting import Batch, Tensor
from resectionprep.training.simulation.fields import noise, soft_step, warp, wobble
from resectionprep.training.simulation.scanner import Scanner

ARCHITECTURE = UNet(3, inputs=2, outputs=4, widths=(16, 32, 48, 64), head_width=16)


def _pose(rng: np.random.Generator) -> np.ndarray:
    """Template coordinates of a scanner's voxels: as a head may lie, or nearly aligned already."""
    if rng.random() < 0.4:
        angles, scale, shift = rng.normal(0, 4, 3), np.exp(rng.normal(0, 0.04, 3)), rng.normal(0, 4, 3)
    else:
        angles, shift = rng.normal(0, [22, 13, 13]), rng.normal(0, 15, 3)
        scale = rng.uniform(0.95, 1.5) * np.exp(rng.normal(0, 0.07, 3))
    matrix = np.diag(scale * [rng.choice([-1, 1]), 1, 1]) @ Rotation.from_euler("xyz", angles, True).as_matrix()
    return from_matvec(matrix, CENTRE - matrix @ CENTRE + shift)


def _example(head: Volume, rng: np.random.Generator) -> Batch:
    pose = _pose(rng)
    place = Grid(CANONICAL.shape, pose @ CANONICAL.affine).coordinates()
    image = warp(head, place + wobble(CANONICAL, 40, rng.uniform(0, 1.5), rng))
    outside_mm = warp(shipped_template().outside_mm.with_data(shipped_template().outside_mm.data + 1), place) - 1
    outside_mm[outside_mm < -0.5] = 99
    brain, scalp = soft_step(2 - outside_mm, 3), soft_step(outside_mm - 7, 4)

    for _ in range(rng.integers(3)):  # Cavities, tumours and large ventricles.
        centre = rng.uniform([-60, -90, -40], [60, 55, 65]).reshape(3, 1, 1, 1)
        distance = np.linalg.norm((place - centre) * rng.uniform(0.5, 1.3, (3, 1, 1, 1)), axis=0)
        lesion = soft_step(8 + 40 * rng.random() ** 2 - distance, 5) * brain
        image += lesion * (rng.choice([rng.uniform(0.05, 0.45), rng.uniform(0.4, 1.5)], p=(0.8, 0.2)) - image)
    image *= 1 + scalp * rng.uniform(-0.4, 1.0)
    if rng.random() < 0.3:  # Gadolinium.
        image += (image > 0.05) * soft_step(outside_mm, 4) * np.maximum(noise(CANONICAL, 10, rng), 0) * 0.5
    if rng.random() < 0.3:
        image *= soft_step(rng.uniform(3, 22) + 3 * noise(CANONICAL, 30, rng) - outside_mm, 4)
    if rng.random() < 0.15:  # Noise in the air, as in MP2RAGE.
        image = np.maximum(image, soft_step(0.15 - image, 0.1) * rng.uniform(0.1, 0.7))
    image = Scanner.draw(rng).scan(Volume(image, CANONICAL.affine), rng)
    image *= np.exp(rng.uniform(0, 0.25) * noise(CANONICAL, 120, rng))

    seen = np.ones(CANONICAL.shape, bool)
    for axis, coordinate in enumerate(CANONICAL.coordinates()):
        for sign in (-1, 1):
            if rng.random() < (0.3 if axis == 2 else 0.1):
                seen &= sign * (coordinate - CENTRE[axis]) < rng.uniform(35, 90)
    if rng.random() < 0.3:  # Defaced.
        image *= (place[1] < rng.uniform(25, 65)) | (place[2] > rng.uniform(-45, -5))
    place[0] *= np.sign(np.linalg.det(pose))
    target = np.stack([*((place - CENTRE.reshape(3, 1, 1, 1)) / SCALE_MM), (outside_mm < 4) & seen], axis=-1)
    return alignment.encode(image * seen)[None], target[None].astype(np.float32)


def batches(people: list[Person], rng: np.random.Generator) -> Iterator[Batch]:
    chosen = [person for person in people if person.outlined and not person.held_out]
    heads = [alignment.soften(Volume.load(person.path("T1w"))) for person in chosen]
    odds = np.array([2.0 if person.fine else 1.0 for person in chosen])
    while True:
        yield _example(heads[rng.choice(len(heads), p=odds / odds.sum())], rng)


def loss(target: Tensor, output: Tensor) -> Tensor:
    brain = target[..., 3]
    error = ops.sqrt(ops.sum(ops.square(target[..., :3] - output[..., :3]), axis=-1) + 1e-3)
    where = ops.sum(error * brain) / (ops.sum(brain) + 1)
    return where + 2 * ops.mean(ops.binary_crossentropy(brain, output[..., 3], from_logits=True))
