"""Training the parcellator on mixed, partial labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from keras import ops
from scipy import ndimage

from resectionprep.imaging.template import FINE
from resectionprep.imaging.volume import Grid, Volume, bounding_box
from resectionprep.networks.unet import UNet
from resectionprep.parcellation import encoding
from resectionprep.parcellation.encoding import STRUCTURES, TISSUE_OF_STRUCTURE, TISSUES
from resectionprep.training.corpus import Person
from resectionprep.training.fitting import Batch, Tensor
from resectionprep.training.protocols import Protocol, protocol
from resectionprep.training.simulation.anatomy import another_person, shrink
from resectionprep.training.simulation.fields import noise, warp
from resectionprep.training.simulation.scanner import Scanner

ARCHITECTURE = UNet(3, encoding.INPUTS, encoding.OUTPUTS, widths=(32, 64, 96, 128), head_width=48)

# How often each kind of label is drawn. "none" stands for scans that only the first parcellator labelled.
SHARES = {"dkt": 0.52, "dk": 0.11, "aseg": 0.06, "muse": 0.18, "head": 0.03, "cerebra": 0.01, "none": 0.09}
FINAL_SHARES = {"dkt": 0.76, "dk": 0.08, "aseg": 0.02, "muse": 0.1, "head": 0.0, "cerebra": 0.01, "none": 0.03}
_FREESURFER_SHARES = {"dkt": 0.8, "dk": 0.15, "aseg": 0.05}
_SHAPES = ((96, 96, 96), (80, 112, 96), (80, 96, 112), (112, 80, 96), (160, 80, 64), (48, 160, 112))
_HIPPOCAMPUS, _TEMPORAL_HORN, _AROUND_HIPPOCAMPUS = 17, 5, (48, 64, 64)
_BLOCKS = 16384  # The loss looks at this many 2 mm blocks of a patch.
_BITS = 1 << np.arange(len(TISSUES), dtype=np.uint8)
_SAME_TISSUE = (TISSUE_OF_STRUCTURE[:, None] == TISSUE_OF_STRUCTURE).astype(np.float32)
_OFFSETS = np.array(list(np.ndindex(2, 2, 2)))


@dataclass(frozen=True, eq=False)
class _Teacher:
    """A scan, its labels, and what they allow."""

    person: Person

    @cached_property
    def labels(self) -> Volume:
        return self.person.model_labels if self.person.protocol == "none" else self.person.labels

    @cached_property
    def protocol(self) -> Protocol:
        return protocol("model" if self.person.protocol == "none" else self.person.protocol)

    @cached_property
    def tissues(self) -> Volume:
        """A bit for each tissue that a voxel may be; a loose protocol also allows its neighbours'."""
        bits = self.protocol.tissues[self.labels.data]
        reach = round(self.protocol.slack_mm / float(self.labels.grid.spacing_mm.mean()))
        for _ in range(reach):
            bits = np.bitwise_or.reduce([bits, *(np.roll(bits, s, a) for s in (-1, 1) for a in range(3))])
        return self.labels.with_data(bits)

    @cached_property
    def outside_mm(self) -> Volume:
        brain = self.protocol.tissues[self.labels.data] & 1 == 0
        distance = ndimage.distance_transform_edt(~brain, self.labels.grid.spacing_mm)
        return self.labels.with_data(np.minimum(distance * 10, 255).astype(np.uint8))

    def structure(self, index: int, side: int) -> Volume:
        chosen = self.protocol.structures[:, index == STRUCTURES][:, 0] & (self.protocol.side == side)
        mask = self.labels.with_data(chosen[self.labels.data].astype(np.uint8))
        return mask.crop(bounding_box(mask.data > 0, 2))


def _hippocampus_at(side: int) -> np.ndarray:
    """In voxels of `FINE`."""
    return np.array([80 + 27 * side, 92, 62])


def _patch(rng: np.random.Generator, shape: tuple[int, ...]) -> Grid:
    """Somewhere in `FINE`, often on the medial temporal lobe."""
    centre = rng.uniform([20, 20, 25], [140, 172, 145])
    if rng.random() < 0.25:
        centre = _hippocampus_at(rng.choice([-1, 1])) + rng.normal(0, 10, 3)
    return _around(centre, shape)


def _around(centre: np.ndarray, shape: tuple[int, ...]) -> Grid:
    start = np.clip(centre - np.array(shape) / 2, 0, np.array(FINE.shape) - shape).astype(int) // 2 * 2
    return FINE.crop(tuple(slice(a, a + n) for a, n in zip(start, shape, strict=True)))


def _sclerosis(teacher: _Teacher, side: int, positions: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """New `positions`, and the image there: one hippocampus is smaller and darker, and its horn may be wider."""
    hippocampus, loss = teacher.structure(_HIPPOCAMPUS, side), rng.uniform(-0.25, 0.6)
    if loss > 0 and rng.random() < 0.5:
        positions = shrink(teacher.structure(_TEMPORAL_HORN, side), -rng.uniform(0.1, 1), 3, positions)
    positions = shrink(hippocampus, loss, rng.uniform(3, 7), positions)
    darkening = rng.uniform(0, 0.25) * max(loss, 0) * warp(hippocampus, positions)
    return positions, warp(teacher.person.image, positions) * (1 - darkening)


def _example(teacher: _Teacher, grid: Grid, rng: np.random.Generator, sclerotic: int = 0) -> Batch:
    """`sclerotic` is the side of `grid` that gets `_sclerosis`, if any: -1 or 1."""
    positions, hand = another_person(grid, rng), rng.choice([-1, 1])
    positions[0] *= hand
    if sclerotic:
        positions, image = _sclerosis(teacher, sclerotic * hand, positions, rng)
    else:
        if rng.random() < 0.35:
            hippocampus = teacher.structure(_HIPPOCAMPUS, rng.choice([-1, 1]))
            positions = shrink(hippocampus, rng.uniform(0.05, 0.5), 5, positions)
        image = warp(teacher.person.image, positions)
    if rng.random() < 0.25 and teacher.person.protocol != "cerebra":  # Skull-stripped, tightly or loosely.
        kept_mm = rng.choice([0.05, rng.uniform(1, 6)])
        image *= warp(teacher.outside_mm, positions, order=0) <= 10 * kept_mm
    signal = image > 0
    image *= 1 + rng.uniform(0, 0.035) * noise(grid, rng.uniform(5, 20), rng)
    harshness = rng.choice([0.0, 0.3, 1.0], p=(0.5, 0.35, 0.15)) * teacher.person.fine
    image = Scanner.draw(rng, harshness).scan(Volume(image, grid.affine), rng) * np.exp(rng.normal(0, 0.05))
    if rng.random() < 0.6:
        image *= signal

    coarse = grid.coarser(2)
    index = rng.choice(coarse.size, min(_BLOCKS * 4, coarse.size), replace=False)
    voxels = 2 * np.stack(np.unravel_index(index, coarse.shape), axis=1)
    # Keep the blocks in or near the brain first: the rest is easy.
    far = warp(teacher.outside_mm, positions[:, *voxels.T], order=0) > 60
    keep = np.argsort(rng.random(len(far)) * np.where(far, 4, 1))[:_BLOCKS]
    where = positions[:, *(voxels[keep, None] + _OFFSETS).transpose(2, 0, 1)]
    bits = warp(teacher.tissues, where, order=0)
    bits[bits == 0] = 1
    labels = warp(teacher.labels, where, order=0)
    label = labels[np.arange(_BLOCKS), ((labels > 0) + rng.random(labels.shape)).argmax(1)]
    target = np.c_[
        index[keep],
        teacher.protocol.side[label] * hand,
        teacher.protocol.structures[label],
        (bits[..., None] & _BITS > 0).reshape(_BLOCKS, -1),
    ]
    return encoding.encode(image, grid)[None], target[None].astype(np.float32)


def batches(people: list[Person], shares: dict[str, float], rng: np.random.Generator) -> Iterator[Batch]:
    usable = [p for p in people if not p.held_out and (p.protocol != "none" or p.path("model_dseg").exists())]
    teachers = [_Teacher(person) for person in usable]
    # An image drawn from labels teaches less than a scan.
    worth = np.array([0.5 if person.drawn else 1.0 for person in usable])
    kinds = np.array([person.protocol for person in usable])
    odds = np.array([shares[kind] * w / worth[kinds == kind].sum() for kind, w in zip(kinds, worth, strict=True)])
    while True:
        teacher = teachers[rng.choice(len(teachers), p=odds / odds.sum())]
        yield _example(teacher, _patch(rng, _SHAPES[rng.integers(len(_SHAPES))]), rng)


def sclerosis_batches(people: list[Person], rng: np.random.Generator) -> Iterator[Batch]:
    """From the real 1 mm scans with FreeSurfer's labels: three hippocampi, then a usual patch against forgetting."""
    usable = [p for p in people if p.protocol in _FREESURFER_SHARES and not (p.held_out or p.drawn or p.is_template)]
    teachers = [_Teacher(person) for person in usable]
    for usual in batches(usable, _FREESURFER_SHARES, rng):
        for side in rng.choice([-1, 1], 3):
            grid = _around(_hippocampus_at(side) + rng.normal(0, 3, 3), _AROUND_HIPPOCAMPUS)
            yield _example(teachers[rng.integers(len(teachers))], grid, rng, side)
        yield usual


def loss(target: Tensor, output: Tensor) -> Tensor:
    """The likelihood of the allowed sets, with a Dice term where a voxel's tissue is known exactly."""
    target = target[0]
    output = ops.take(ops.reshape(output, (-1, encoding.OUTPUTS)), ops.cast(target[:, 0], "int32"), axis=0)
    side, structures = target[:, 1], target[:, 2 : 2 + len(STRUCTURES)]
    allowed = ops.reshape(target[:, 2 + len(STRUCTURES) :], (-1, len(TISSUES)))

    tissue = ops.softmax(ops.reshape(output[:, encoding.TISSUE_CHANNELS], (-1, len(TISSUES))))
    tissue_loss = -ops.mean(ops.log(ops.sum(tissue * allowed, axis=1) + 1e-6))
    exact = ops.cast(ops.equal(ops.sum(allowed, axis=1, keepdims=True), 1), "float32")
    overlap, sizes = ops.sum(tissue * allowed * exact, axis=0), ops.sum((tissue + allowed) * exact, axis=0)
    dice_loss = 1 - ops.mean((2 * overlap + 50) / (sizes + 50))

    logits = output[:, encoding.STRUCTURE_CHANNELS]
    rivals = ops.minimum(ops.matmul(structures, _SAME_TISSUE), 1)
    surprise = ops.logsumexp(logits - 1e4 * (1 - rivals), 1) - ops.logsumexp(logits - 1e4 * (1 - structures), 1)
    side_loss = ops.abs(side) * ops.softplus(-side * output[:, encoding.RIGHT_CHANNEL])
    return 1.5 * tissue_loss + dice_loss + 1.5 * ops.mean(surprise) + 0.5 * ops.mean(side_loss)
