"""The bridge to ANTs, whose world is LPS where ours is RAS."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from nibabel.affines import from_matvec
from scipy.io import loadmat, savemat

from resectionprep.imaging.volume import Volume

if TYPE_CHECKING:
    import ants

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])


def seed_ants(seed: int) -> None:
    """Fix the voxels that linear registrations sample, in this process."""
    os.environ["ANTS_RANDOM_SEED"] = str(seed)


@contextmanager
def ants_scratch() -> Iterator[None]:
    """Work in a temporary folder, which is also where ANTsPy's own temporary files go, all by relative names.

    ANTs reads brackets and commas in a path as its own syntax, and Torque's `TMPDIR` has them.
    """
    usual = tempfile.tempdir
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        tempfile.tempdir = os.curdir
        try:
            yield
        finally:
            tempfile.tempdir = usual


def to_ants(volume: Volume) -> ants.ANTsImage:
    """`volume` must lie on an unsheared grid: ITK cannot hold any other. A fourth axis holds vectors."""
    import ants

    affine, spacing_mm = FLIP @ volume.affine, volume.grid.spacing_mm
    return ants.from_numpy(
        volume.data.astype(np.float32),
        origin=tuple(affine[:3, 3]),
        spacing=tuple(spacing_mm),
        direction=affine[:3, :3] / spacing_mm,
        has_components=volume.data.ndim == 4,
    )


def _as_matrix(parameters: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """An ITK affine as the 4×4 that takes fixed points to moving ones, in RAS."""
    matrix = parameters[:9].reshape(3, 3)
    return FLIP @ from_matvec(matrix, parameters[9:] + centre - matrix @ centre) @ FLIP


def write_affine(to_target: np.ndarray, path: Path) -> None:
    """Save a 4×4 that takes a scan's points to a target's, as the `.mat` with which ANTs resamples the scan there."""
    lps = FLIP @ np.linalg.inv(to_target) @ FLIP
    parameters = {"AffineTransform_double_3_3": np.r_[lps[:3, :3].ravel(), lps[:3, 3]], "fixed": np.zeros(3)}
    savemat(path, parameters, format="4", oned_as="column")


def read_affine(path: Path) -> np.ndarray:
    """The reverse of `write_affine`. It reads the `.mat` of any linear ANTs registration."""
    parameters, centre = (values.ravel().astype(float) for values in loadmat(path).values())
    return np.linalg.inv(_as_matrix(parameters, centre))


def read_composite(path: Path) -> tuple[np.ndarray, Volume]:
    """The 4×4 and the displacement field, both in RAS, of an `.h5` that holds one of each."""
    with h5py.File(path) as file:
        parts = [file[f"TransformGroup/{number}"] for number in (1, 2)]
        pairs = [(part["TransformParameters"][()], part["TransformFixedParameters"][()]) for part in parts]
    linear, (vectors, grid) = sorted(pairs, key=lambda pair: len(pair[1]))
    field = vectors.reshape(*grid[2::-1].astype(int), 3).transpose(2, 1, 0, 3) * np.diag(FLIP)[:3]
    affine = FLIP @ from_matvec(grid[9:].reshape(3, 3) * grid[6:9], grid[3:6])
    return _as_matrix(*linear), Volume(field.astype(np.float32, "C"), affine)


def register_linear(fixed: Volume, moving: Volume, kind: str, **options: Any) -> np.ndarray:
    """Run a linear `ants.registration`; return the 4×4 that takes fixed points to moving ones."""
    import ants

    with ants_scratch():
        found = ants.registration(to_ants(fixed), to_ants(moving), kind, outprefix="./", **options)
        transform = ants.read_transform(found["fwdtransforms"][0])
    return _as_matrix(transform.parameters, transform.fixed_parameters)


def register_syn(fixed: Volume, moving: Volume, used: Volume | None, **options: Any) -> tuple[Volume, Volume]:
    """SyN between two images on one grid, judged where `used` is true.

    Returns the displacement from fixed to moving points and its inverse, as RAS vectors.
    """
    import ants

    with ants_scratch():
        ants.registration(
            to_ants(fixed),
            to_ants(moving),
            "SyNOnly",
            initial_transform="Identity",
            mask=None if used is None else to_ants(used),
            outprefix="./",
            **options,
        )
        forward, backward = (
            ants.image_read(str(next(Path().glob(f"?{name}.nii.gz")))).numpy() * np.diag(FLIP)[:3]
            for name in ("Warp", "InverseWarp")
        )
    return fixed.with_data(forward.astype(np.float32, "C")), fixed.with_data(backward.astype(np.float32, "C"))


def apply_transform(fixed: Volume, moving: Volume, transform: Path) -> Volume:
    """`moving` resampled onto the grid of `fixed` by a saved ANTs transform."""
    import ants

    transform, link = transform.absolute(), Path(f"transform{transform.suffix}")
    with ants_scratch():
        link.symlink_to(transform)
        return fixed.with_data(ants.apply_transforms(to_ants(fixed), to_ants(moving), [str(link)]).numpy())
