"""The door for users' images: every header is checked and brought to RAS storage here, once."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel import orientations
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from resectionprep.errors import BadDataError
from resectionprep.files import require_file
from resectionprep.imaging.volume import Grid, Volume

MAX_VOXELS = 640**3
HEAD_EXTENT_MM = (50.0, 600.0)
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_UNREADABLE = (OSError, EOFError, ValueError, zlib.error, ImageFileError, HeaderDataError)


@dataclass(frozen=True, eq=False)
class Source:
    """An image file whose header has been checked and whose voxels are not read yet."""

    path: Path
    image: nib.spatialimages.SpatialImage
    stored: Grid

    @classmethod
    def open(cls, path: Path | str) -> "Source":
        path = Path(path)
        require_file(path)
        try:
            image = nib.load(path, mmap=False, keep_file_open=True)
        except _UNREADABLE as error:
            raise BadDataError(f"{path} cannot be read as an image: {error}") from error
        shape = tuple(int(n) for n in image.shape)
        if len(shape) < 3 or min(shape[:3]) < 2:
            raise BadDataError(f"{path} has shape {shape}: a 3D image is needed.")
        if np.prod(shape[:3], dtype=float) > MAX_VOXELS:
            raise BadDataError(f"{path} has shape {shape}, past the limit of {MAX_VOXELS:,} voxels.")
        if image.get_data_dtype().kind not in "uif":
            raise BadDataError(f"{path} holds complex or colour values, not plain numbers.")
        return cls(path, image, Grid(shape[:3], _affine_mm(path, image)))

    @property
    def _to_ras(self) -> np.ndarray:
        return orientations.io_orientation(self.stored.affine)

    @property
    def grid(self) -> Grid:
        """The stored grid with its axes swapped and flipped to RAS. No voxel moves in the world."""
        shape = tuple(self.stored.shape[axis] for axis in np.argsort(self._to_ras[:, 0]))
        return Grid(shape, self.stored.affine @ orientations.inv_ornt_aff(self._to_ras, self.stored.shape))

    def read(self, frame: int | None = None) -> Volume:
        """The voxels on `grid`, as float32 with NaN and infinities at 0. A 4D file needs a `frame`."""
        if frame is None and np.prod(self.image.shape[3:]) > 1:
            raise BadDataError(f"{self.path} has shape {self.image.shape}: one 3D image is needed.")
        try:
            data = np.asarray(self.image.dataobj if frame is None else self.image.dataobj[:, :, :, frame])
        except _UNREADABLE as error:
            raise BadDataError(f"{self.path} is truncated or damaged: {error}") from error
        data = orientations.apply_orientation(data.reshape(self.stored.shape), self._to_ras)
        data = np.nan_to_num(data.astype(np.float32, order="C"), copy=False, posinf=0, neginf=0)
        return Volume(data, self.grid.affine)

    def write_like(self, volume: Volume, path: Path | str) -> Path:
        """Save a volume that lies on `grid` with this file's own axis order, affine and units."""
        if not volume.grid.matches(self.grid):
            raise ValueError(f"The volume is not on the grid of {self.path}; resample it first.")
        back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), self._to_ras)
        data = orientations.apply_orientation(volume.data, back)
        data = data.view(np.uint8) if data.dtype == bool else data
        image = nib.Nifti1Image(data, self.image.affine, dtype=data.dtype)
        unit, code = "mm", 1
        if isinstance(header := self.image.header, nib.Nifti1Header):
            unit, code = header.get_xyzt_units()[0], int(header["sform_code"] or header["qform_code"])
        image.header.set_xyzt_units(unit if unit in _MM_PER_UNIT else "mm")
        image.set_qform(self.image.affine, code)
        image.set_sform(self.image.affine, code)
        image.to_filename(path)
        return Path(path).absolute()


def _affine_mm(path: Path, image: nib.spatialimages.SpatialImage) -> np.ndarray:
    affine = np.array(image.affine, float)
    if isinstance(header := image.header, nib.Nifti1Header):
        oriented = bool(header["sform_code"] or header["qform_code"])
        affine[:3] *= _MM_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)
        both = header["sform_code"] and header["qform_code"]
        if both and np.linalg.det(header.get_qform()) * np.linalg.det(header.get_sform()) < 0:
            raise BadDataError(
                f"{path} has a qform and an sform that are mirror images, so left and right are unknown. "
                "Set the code of the wrong one to 0."
            )
    else:
        oriented = isinstance(image, nib.MGHImage)
    if not oriented or not np.isfinite(affine).all() or np.linalg.det(affine) == 0:
        raise BadDataError(f"{path} has no orientation in its header, so left and right are unknown.")
    return affine


def conform(path: Path | str) -> Volume:
    """Read a head scan in RAS storage, or raise a `UserError` that names the file and the cause."""
    source = Source.open(path)
    extent_mm = source.grid.spacing_mm * source.grid.shape
    if extent_mm.min() < HEAD_EXTENT_MM[0] or extent_mm.max() > HEAD_EXTENT_MM[1]:
        size = " × ".join(f"{length:.4g}" for length in extent_mm)
        raise BadDataError(f"{path} spans {size} mm, which cannot be a head: check its voxel sizes and units.")
    scan = source.read()
    if scan.data.max() == scan.data.min():
        raise BadDataError(f"{path} is blank: it has no signal.")
    return scan
