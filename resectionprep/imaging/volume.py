"""Arrays that know where they lie. World coordinates are RAS millimetres."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from numpy.typing import DTypeLike
from scipy import linalg, ndimage

from resectionprep.system.resources import in_parallel, threads

Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Grid:
    """A voxel lattice: `affine` takes voxel indices to world coordinates."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def around(cls, points: np.ndarray, spacing_mm: float, margin_mm: float = 0.0) -> Grid:
        """The axis-aligned grid that covers `points` (n, 3)."""
        low, high = points.min(0) - margin_mm, points.max(0) + margin_mm
        shape = np.ceil((high - low) / spacing_mm - 1e-3).astype(int) + 1
        return cls(tuple(shape.tolist()), from_matvec(np.eye(3) * spacing_mm, low))

    @property
    def spacing_mm(self) -> np.ndarray:
        return voxel_sizes(self.affine)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def voxel_mm3(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    def blur_for(self, spacing_mm: float) -> np.ndarray:
        """The Gaussian sigma in mm, by axis, that removes what a coarser `spacing_mm` cannot hold."""
        return np.sqrt(np.maximum(spacing_mm**2 - self.spacing_mm**2, 0)) / 2.355

    def corners(self) -> np.ndarray:
        """World coordinates (8, 3) of the corner voxels."""
        return apply_affine(self.affine, np.array(list(np.ndindex(2, 2, 2))) * (np.array(self.shape) - 1))

    def coordinates(self) -> np.ndarray:
        """World coordinates of every voxel, (3, *shape)."""
        i, j, k = np.indices(self.shape, dtype=np.float32, sparse=True)
        return np.stack([(a * i + b * j) + (c * k + d) for a, b, c, d in self.affine[:3].astype(np.float32)])

    def points(self) -> np.ndarray:
        """The same coordinates as (*shape, 3)."""
        return np.moveaxis(self.coordinates(), 0, -1)

    def box_around(self, points: np.ndarray, margin_mm: float = 0.0) -> Box:
        """The part of the grid that holds world `points` (n, 3) and a margin. It may be empty."""
        voxels, extra = apply_affine(np.linalg.inv(self.affine), points), margin_mm / self.spacing_mm
        ends = np.floor(voxels.min(0) - extra), np.ceil(voxels.max(0) + extra) + 1
        return tuple(map(slice, *(np.clip(end, 0, self.shape).astype(int).tolist() for end in ends)))

    def crop(self, box: Box) -> Grid:
        start, stop = np.array([part.indices(n)[:2] for part, n in zip(box, self.shape, strict=True)]).T
        return Grid(tuple((stop - start).tolist()), self.affine @ from_matvec(np.eye(3), start))

    def coarser(self, factor: int) -> Grid:
        """The grid whose voxels are blocks of `factor`³ of these."""
        blocks = from_matvec(np.eye(3) * factor, np.full(3, (factor - 1) / 2))
        return Grid(tuple(n // factor for n in self.shape), self.affine @ blocks)

    def matches(self, other: Grid) -> bool:
        return self.shape == other.shape and np.allclose(self.affine, other.affine, atol=1e-3)


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3D array on a grid."""

    data: np.ndarray
    affine: np.ndarray

    @classmethod
    def load(cls, path: Path | str) -> Volume:
        """Read a file that this package wrote. Users' files go through `imaging.conform`."""
        if Path(path).suffix == ".npy":
            with Path(path).open("rb") as file:
                return cls(np.load(file), np.load(file))
        image = nib.load(path, mmap=False)
        return cls(np.ascontiguousarray(image.dataobj), image.affine)

    def save(self, path: Path | str) -> Path:
        """As NIfTI or, for training's caches, as `.npy`: the array and then the affine."""
        data = self.data.view(np.uint8) if self.data.dtype == bool else self.data
        if Path(path).suffix == ".npy":
            with Path(path).open("wb") as file:
                for array in map(np.ascontiguousarray, (data, self.affine)):
                    # NumPy's own fast path reports a full disk with no error number.
                    np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
                    file.write(array.data)
            return Path(path).absolute()
        image = nib.Nifti1Image(relaid(data, "F", data.dtype), self.affine, dtype=data.dtype)
        image.header.set_xyzt_units("mm")
        image.to_filename(path)
        return Path(path).absolute()

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape[:3], self.affine)

    def with_data(self, data: np.ndarray) -> Volume:
        return Volume(data, self.affine)

    def crop(self, box: Box) -> Volume:
        return Volume(self.data[box], self.grid.crop(box).affine)

    def moved(self, transform: np.ndarray) -> Volume:
        """The same voxels, with their world coordinates sent through a 4×4 `transform`."""
        return Volume(self.data, transform @ self.affine)

    def points(self) -> np.ndarray:
        """World coordinates (n, 3) of the non-zero voxels, in C order."""
        voxels = np.unravel_index(np.flatnonzero(self.data != 0), self.data.shape)  # Quicker than argwhere.
        return apply_affine(self.affine, np.stack(voxels, axis=1, dtype=float))

    def smoothed(self, sigma_mm: float | np.ndarray) -> Volume:
        data = self.data.astype(np.float32)
        for axis, sigma in enumerate(sigma_mm / self.grid.spacing_mm):
            if sigma > 0.2:
                slabs = np.array_split(data, threads(), axis=0 if axis else 1)
                in_parallel(partial(_smooth_in_place, sigma, axis), slabs)
        return self.with_data(data)


def _smooth_in_place(sigma: float, axis: int, data: np.ndarray) -> None:
    ndimage.gaussian_filter1d(data, sigma, axis, output=data, truncate=3)


def relaid(data: np.ndarray, order: Literal["C", "F"], dtype: DTypeLike) -> np.ndarray:
    """A copy in this memory `order`. NIfTI's is "F". Plane by plane, the transposition stays in the cache."""
    result = np.empty(data.shape, dtype, order)
    for plane in range(data.shape[1]):
        result[:, plane] = data[:, plane]
    return result


def bounding_box(mask: np.ndarray, margin: float | np.ndarray = 0) -> Box:
    """The box around the true voxels, grown by `margin` voxels and kept inside the array."""
    box = []
    for axis, extra in enumerate(np.ceil(np.broadcast_to(margin, 3)).astype(int)):
        found = np.flatnonzero(mask.any(axis=tuple(other for other in range(3) if other != axis)))
        box.append(slice(int(max(found[0] - extra, 0)), int(min(found[-1] + 1 + extra, mask.shape[axis]))))
    return tuple(box)


def window(centre: np.ndarray, sides: tuple[int, ...], shape: tuple[int, ...]) -> Box:
    """The box with these `sides` that lies within `shape`, as near to the `centre` as it can."""
    start = np.clip(centre - np.array(sides) / 2, 0, np.array(shape) - sides).astype(int)
    return tuple(slice(low, low + side) for low, side in zip(start, sides, strict=True))


def nearest_rigid(affine: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The rotation closest to `affine`, placed so that both send `centre` to the same point."""
    rotation, _ = linalg.polar(affine[:3, :3])
    return from_matvec(rotation, apply_affine(affine, centre) - rotation @ centre)
