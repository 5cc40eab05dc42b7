"""The head template, and the grid in MNI152NLin2009cAsym coordinates on which the networks work."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from resectionprep.data import DATA
from resectionprep.imaging.volume import Grid, Volume, nearest_rigid

# Symmetric about x = 0, so that flipping the first axis mirrors the head.
FINE = Grid((160, 192, 176), from_matvec(np.eye(3), [-79.5, -112.5, -79.5]))
MIRROR_X = np.diag([-1.0, 1, 1, 1])
COARSE = FINE.coarser(2)
# COARSE with room for the scalp.
HEAD = Grid((96, 112, 100), from_matvec(np.eye(3) * 2, [-95.0, -128.0, -87.0]))


@dataclass(frozen=True, eq=False)
class Template:
    """An average head on `HEAD`, white matter near 1, and the probability that a voxel is brain."""

    head: Volume
    brain: Volume

    @classmethod
    def load(cls, folder: Path) -> "Template":
        head, brain = (Volume.load(folder / name) for name in ("T1w.nii.gz", "brain.nii.gz"))
        return cls(head.with_data(head.data / np.float32(100)), brain.with_data(brain.data / np.float32(100)))

    @cached_property
    def outside_mm(self) -> Volume:
        """Distance from the brain; 0 inside it."""
        distance = ndimage.distance_transform_edt(self.brain.data < 0.5, self.brain.grid.spacing_mm)
        return self.brain.with_data(distance.astype(np.float32))

    def brain_of(self, to_template: np.ndarray, margin_mm: float = 0.0) -> Volume:
        """Where a scan's brain is to be expected, as a mask in that scan's world."""
        mask = (self.outside_mm.data <= margin_mm).astype(np.uint8)
        return self.brain.with_data(mask).moved(np.linalg.inv(to_template))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, volume in (("T1w.nii.gz", self.head), ("brain.nii.gz", self.brain)):
            percent = np.clip(np.rint(volume.data * 100), 0, 255).astype(np.uint8)
            volume.with_data(percent).save(folder / name)


@cache
def shipped_template() -> Template:
    return Template.load(DATA / "template")


@cache
def template_labels() -> Volume:
    """The bundled parcellator's labels for ICBM152, on `FINE`."""
    return Volume.load(DATA / "template/dseg.nii.gz")


def upright(to_template: np.ndarray) -> np.ndarray:
    """The rigid transform that turns a scan's world to the template's pose, and keeps its size."""
    return np.linalg.inv(nearest_rigid(np.linalg.inv(to_template), np.array([0, -18, 8])))
