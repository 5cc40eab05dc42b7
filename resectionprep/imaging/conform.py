"""The door for users' images: every header is checked and brought to RAS storage here, once."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel import orientations
from nibabel.affines import apply_affine
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError
from nrrd import NRRDError

from resectionprep.errors import BadDataError
from resectionprep.imaging.formats import load_image, require_within_limit
from resectionprep.imaging.volume import Grid, Volume, relaid
from resectionprep.system.files import require_file

HEAD_EXTENT_MM = (50.0, 600.0)
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_SAME_WORLD_MM = 0.5
# nibabel and pynrrd let plain Python errors out when a file is not of the kind that its name says.
_UNREADABLE = (
    *(OSError, EOFError, ValueError, KeyError, TypeError, OverflowError, StopIteration, zlib.error),
    *(ImageFileError, HeaderDataError, WrapStructError, NRRDError, nib.freesurfer.mghformat.MGHError),
)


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
            image = load_image(path)
        except _UNREADABLE as error:
            raise BadDataError(f"{path} cannot be read as an image: {error}") from error
        shape = tuple(int(n) for n in image.shape)
        if len(shape) < 3 or min(shape[:3]) < 2:
            raise BadDataError(f"{path} has shape {shape}: a 3D image is needed.")
        require_within_limit(path, shape[:3])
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

    def require_3d(self) -> None:
        """Refuse a series of several images, from its header alone."""
        if np.prod(self.image.shape[3:]) > 1:
            raise BadDataError(f"{self.path} has shape {self.image.shape}: one 3D image is needed.")

    def read(self, frame: int | None = None) -> Volume:
        """The voxels on `grid`, as float32 with NaN and infinities at 0. A 4D file needs a `frame`."""
        if frame is None:
            self.require_3d()
        try:
            data = np.asarray(self.image.dataobj if frame is None else self.image.dataobj[:, :, :, frame])
        except _UNREADABLE as error:
            raise BadDataError(f"{self.path} is truncated or damaged: {error}") from error
        data = orientations.apply_orientation(data.reshape(self.stored.shape), self._to_ras)
        data = np.nan_to_num(relaid(data, "C", np.float32), copy=False, posinf=0, neginf=0)
        return Volume(data, self.grid.affine)

    def _readings(self) -> list[Grid]:
        """`stored`, and then where else a program may take these voxels to lie.

        ITK (so Slicer, ITK-SNAP and ANTs) often reads the qform where we read the sform, and cannot hold a shear.
        """
        readings = [self.stored]
        if isinstance(header := self.image.header, nib.Nifti1Header):
            unsheared = nib.Nifti1Header()
            unsheared.set_qform(header.get_best_affine())
            for form in (header, unsheared) if header["qform_code"] else (unsheared,):
                grid = Grid(self.stored.shape, _in_mm(header, form.get_qform()))
                apart_mm = (np.linalg.norm(grid.corners() - known.corners(), axis=1).max() for known in readings)
                if min(apart_mm) > _SAME_WORLD_MM:
                    readings.append(grid)
        return readings

    def grid_match(self, grid: Grid) -> int:
        """2 if `grid` is this file's, in any axis order and by either form; 1 if it is a crop of it; else 0."""
        return max(_grid_match(grid, reading) for reading in self._readings())

    def to_world(self, drawn: "Source") -> np.ndarray:
        """The 4×4 that takes the world of an image `drawn` on this scan to the scan's own.

        It is the identity unless the scan's sform and qform differ. The image's grid then tells which it was saved in.
        """
        readings = self._readings()
        matches = [_grid_match(drawn.stored, reading) for reading in readings]
        if matches.count(max(matches)) > 1:
            raise BadDataError(
                f"{self.path.name} has an sform and a qform that differ, and the grid of {drawn.path} does not tell "
                "which it was drawn in. Save it on the scan's own grid, uncropped."
            )
        best = int(np.argmax(matches))
        return self.stored.affine @ np.linalg.inv(readings[best].affine) if best else np.eye(4)

    def write_like(self, volume: Volume, path: Path | str) -> Path:
        """Save a volume that lies on `grid` with this file's own axis order, sform, qform and units."""
        if not volume.grid.matches(self.grid):
            raise ValueError(f"The volume is not on the grid of {self.path}; resample it first.")
        back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), self._to_ras)
        data = orientations.apply_orientation(volume.data, back)
        data = data.view(np.uint8) if data.dtype == bool else data
        header, affine = self.image.header, self.image.header.get_best_affine()
        unit, code, qform = "mm", 1, affine
        if isinstance(header, nib.Nifti1Header):
            unit, code = header.get_xyzt_units()[0], int(header["sform_code"] or header["qform_code"])
            qform = header.get_qform() if header["qform_code"] else affine
        image = nib.Nifti1Image(relaid(data, "F", data.dtype), affine, dtype=data.dtype)
        image.header.set_xyzt_units(unit if unit in _MM_PER_UNIT else "mm")
        # With the scan's own two forms, the result lies on the scan in any viewer, whichever of them that reads.
        image.set_qform(qform, code)
        image.set_sform(affine, code)
        image.to_filename(path)
        return Path(path).absolute()


def _grid_match(grid: Grid, other: Grid) -> int:
    """2 if two grids have the same voxels, 1 if they are crops of one larger grid, else 0."""
    to_other = np.linalg.inv(other.affine) @ grid.affine
    steps, corners = np.rint(to_other), apply_affine(np.linalg.inv(other.affine), grid.corners())
    whole = apply_affine(steps @ np.linalg.inv(grid.affine), grid.corners())
    if not np.array_equal(steps[:3, :3] @ steps[:3, :3].T, np.eye(3)) or np.abs(corners - whole).max() > 0.05:
        return 0
    return 1 + bool(np.allclose([whole.min(0), whole.max(0) + 1], [(0, 0, 0), other.shape], atol=0.1))


def _in_mm(header: nib.Nifti1Header, affine: np.ndarray) -> np.ndarray:
    return np.diag([*[_MM_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)] * 3, 1]) @ affine


def _affine_mm(path: Path, image: nib.spatialimages.SpatialImage) -> np.ndarray:
    affine = np.array(image.header.get_best_affine(), float)
    if isinstance(header := image.header, nib.Nifti1Header):
        oriented = bool(header["sform_code"] or header["qform_code"])
        affine = _in_mm(header, affine)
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
