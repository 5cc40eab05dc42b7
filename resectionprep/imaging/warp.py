"""A non-linear correspondence between two scans."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from resectionprep.imaging.itk import FLIP, apply_transform, read_composite, to_ants
from resectionprep.imaging.resampling import POINTS_AT_ONCE, resample, sample, sample_channels, sample_labels
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.system.resources import in_parallel


def displace(field: Volume, points: np.ndarray) -> np.ndarray:
    """`points` (..., 3) moved by a displacement field (*shape, 3), which is 0 at the edge of its grid."""
    return points + sample_channels(field, points)


def inverse_of(field: Volume, steps: int = 10) -> Volume:
    """The displacement that undoes a `field`, by fixed-point iteration."""
    points, backward = field.grid.points(), -field.data
    for _ in range(steps):
        backward -= 0.7 * (displace(field, points + backward) - points)
    return field.with_data(backward)


@dataclass(frozen=True, eq=False)
class Warp:
    """Takes fixed points to moving ones: the displacement `forward`, then the 4×4 `linear`.

    `backward` undoes `forward`. Both lie on one axis-aligned grid in the fixed world.
    """

    linear: np.ndarray
    forward: Volume
    backward: Volume

    @classmethod
    def of_linear(cls, linear: np.ndarray, grid: Grid) -> Warp:
        still = Volume(np.zeros((*grid.shape, 3), np.float32), grid.affine)
        return cls(linear, still, still)

    @classmethod
    def read_itk(cls, to_fixed: Path, to_moving: Path) -> Warp:
        """Read the two files of `write_itk`."""
        (linear, forward), (_, backward) = read_composite(to_fixed), read_composite(to_moving)
        return cls(linear, forward, backward)

    def to_moving(self, points: np.ndarray) -> np.ndarray:
        return apply_affine(self.linear, displace(self.forward, points))

    def to_fixed(self, points: np.ndarray) -> np.ndarray:
        return displace(self.backward, apply_affine(np.linalg.inv(self.linear), points))

    def after(self, forward: Volume, backward: Volume) -> Warp:
        """This warp, refined by a displacement that is applied to fixed points first."""
        box = self.forward.grid.box_around(forward.grid.corners(), float(np.abs(self.backward.data).max()))
        points, there, back = self.forward.grid.crop(box).points(), self.forward.data.copy(), self.backward.data.copy()
        there[box] = displace(self.forward, displace(forward, points)) - points
        back[box] = displace(backward, points + back[box]) - points
        return Warp(self.linear, self.forward.with_data(there), self.forward.with_data(back))

    def jacobian(self) -> Volume:
        """Moving volume for each unit of fixed volume. At or under 0 the warp folds."""
        slopes = np.stack(np.gradient(self.forward.data, *self.forward.grid.spacing_mm, axis=(0, 1, 2)), axis=-1)
        a, b, c = np.moveaxis(slopes + np.eye(3, dtype=np.float32), -1, 0)
        return self.forward.with_data((a * np.cross(b, c)).sum(-1) * np.linalg.det(self.linear))

    def resample(self, moving: Volume, grid: Grid) -> Volume:
        """A `moving` image, resampled through the warp onto a `grid` of the fixed space."""
        return Volume(sample(moving, self.to_moving(grid.points())), grid.affine)

    def resample_labels(self, labels: Volume, where: Volume) -> Volume:
        """Moving labels at the true voxels of a fixed mask."""
        result, voxels = np.zeros(where.data.shape, labels.data.dtype), np.flatnonzero(where.data)

        def fill(chunk: np.ndarray) -> None:
            points = apply_affine(where.affine, np.transpose(np.unravel_index(chunk, result.shape)))
            result.flat[chunk] = sample_labels(labels, self.to_moving(points))

        in_parallel(fill, np.array_split(voxels, 4 * len(voxels) // POINTS_AT_ONCE + 1))
        return where.with_data(result)

    def write_itk(self, to_fixed: Path, to_moving: Path) -> None:
        """Write the ANTs transforms that resample moving images into the fixed space, and the reverse."""
        import ants

        def linear(matrix: np.ndarray) -> ants.ANTsTransform:
            lps = FLIP @ matrix @ FLIP
            return ants.create_ants_transform(matrix=lps[:3, :3], translation=lps[:3, 3])

        def field(volume: Volume) -> ants.ANTsTransform:
            return ants.transform_from_displacement_field(to_ants(volume.with_data(volume.data * np.diag(FLIP)[:3])))

        chains = {
            to_fixed: [field(self.forward), linear(self.linear)],
            to_moving: [linear(np.linalg.inv(self.linear)), field(self.backward)],
        }
        for path, chain in chains.items():
            ants.write_transform(ants.compose_ants_transforms(chain), str(path))


def warp_mask_with_itk(mask: Volume, grid: Grid, transform: Path) -> Volume:
    """A mask resampled onto `grid` by a saved ANTs transform."""
    # ITK cannot hold a sheared grid, so both ends go through plain ones.
    start, end = (Grid.around(either.corners(), 1.0) for either in (mask.grid, grid))
    moving = resample(mask.with_data(mask.data.astype(np.uint8)), start)
    fixed = Volume(np.zeros(end.shape, np.float32), end.affine)
    return Volume(resample(apply_transform(fixed, moving, transform), grid).data > 0.5, grid.affine)
