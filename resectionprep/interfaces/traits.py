"""The kinds of file that pass between nodes. Each trait reads its file into a value, and writes a value back."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nipype.interfaces.base import File, traits

from resectionprep.imaging.conform import Source
from resectionprep.imaging.field_of_view import FieldOfView
from resectionprep.imaging.itk import read_affine, write_affine
from resectionprep.imaging.volume import Volume
from resectionprep.imaging.warp import Warp
from resectionprep.qc import SessionResult
from resectionprep.remnants.table import read_table
from resectionprep.system.files import write_json
from resectionprep.system.tables import write_table

_MARK = b"resectionprep axes "


class AnyFile(File):
    """A file that a stage opens itself. It is mandatory unless it is `optional` or has a `default`."""

    suffix = ""

    def __init__(self, desc: str, optional: bool = False, default: Path | None = None):
        needed = {"value": str(default), "usedefault": True} if default else {"mandatory": not optional}
        super().__init__(exists=True, resolve=True, desc=desc, **needed)

    def read(self, path: str) -> Any:
        return Path(path)

    def write(self, value: Any, name: str) -> str:
        if not isinstance(value, Path):
            self._save(value, value := Path(name + self.suffix))
        return str(value.absolute())

    def _save(self, value: Any, path: Path) -> None:
        raise TypeError(f"{path} must be written by its stage.")


class Image(AnyFile):
    """An uncompressed NIfTI. Its axes are stored in the order that they have in memory, which spares a transposition.

    Its affine is right for that order, and its description names the order. Other images go through `Source`.
    """

    suffix = ".nii"

    def read(self, path: str) -> Volume:
        source = Source.open(path)
        mark = source.image.header["descrip"].item() if isinstance(source.image, nib.Nifti1Image) else b""
        if not mark.startswith(_MARK):
            return source.read()
        order, data = np.argsort(list(mark.removeprefix(_MARK))), np.asarray(source.image.dataobj)
        data = np.ascontiguousarray(data.transpose(order)) if data.ndim == 3 else data.transpose(*order, 3)
        return Volume(data, source.stored.affine[:, [*order, 3]])

    def _save(self, value: Volume, path: Path) -> None:
        data = value.data.view(np.uint8) if value.data.dtype == bool else value.data
        order = np.argsort(np.abs(data.strides[:3]))
        image = nib.Nifti1Image(data.transpose(*order, *range(3, data.ndim)), value.affine[:, [*order, 3]])
        image.header["descrip"] = _MARK + "".join(map(str, order)).encode()
        image.header.set_xyzt_units("mm")
        image.to_filename(path)


class Labels(Image):
    """An image of whole numbers: a mask, or a parcellation."""

    def read(self, path: str) -> Volume:
        image = super().read(path)
        return image.with_data(np.rint(image.data).astype(np.int16)) if image.data.dtype.kind == "f" else image


class Affine(AnyFile):
    """An ITK `.mat` transform. The one named `to_x` is what antsApplyTransforms needs to resample an image onto x."""

    suffix = ".mat"

    def read(self, path: str) -> np.ndarray:
        return read_affine(Path(path))

    def _save(self, value: np.ndarray, path: Path) -> None:
        write_affine(value, path)


class Table(AnyFile):
    """A TSV with n/a for what is not known."""

    suffix = ".tsv"

    def read(self, path: str) -> pd.DataFrame:
        return read_table(Path(path))

    def _save(self, value: pd.DataFrame, path: Path) -> None:
        write_table(value, path)


class Result(AnyFile):
    """A `SessionResult` as JSON, with the keys of the cavity's sidecar."""

    suffix = ".json"

    def read(self, path: str) -> SessionResult:
        return SessionResult.from_sidecar(json.loads(Path(path).read_bytes()))

    def _save(self, value: SessionResult, path: Path) -> None:
        write_json(path, value.to_sidecar())


class Images(traits.List):
    """Several images."""

    def __init__(self, desc: str, optional: bool = False):
        super().__init__(File(exists=True, resolve=True), desc=desc, mandatory=not optional)

    def read(self, paths: list[str]) -> Any:
        return [Image("").read(path) for path in paths]

    def write(self, value: Any, name: str) -> list[str]:
        return [Image("").write(image, f"{name}{number}") for number, image in enumerate(value, 1)]


class View(Images):
    """A `FieldOfView` as two masks: where the scan is blank, and the brain that it misses."""

    def read(self, paths: list[str]) -> FieldOfView:
        return FieldOfView(*(mask.with_data(mask.data > 0) for mask in super().read(paths)))

    def write(self, value: FieldOfView, name: str) -> list[str]:
        return super().write([value.blank, value.missing], name)


@lru_cache(maxsize=2)
def _read_warp(*files: tuple[Path, int]) -> Warp:
    return Warp.read_itk(*(path for path, _changed in files))


class Transforms(Images):
    """A `Warp` as two ITK `.h5` files: one resamples the moving image onto the fixed one, and one does the reverse."""

    def read(self, paths: list[str]) -> Warp:
        return _read_warp(*((Path(path), Path(path).stat().st_ctime_ns) for path in paths))

    def write(self, value: Warp, name: str) -> list[str]:
        value.write_itk(*(paths := [Path(f"{name}.h5"), Path(f"{name}_inverse.h5")]))
        return [str(path.absolute()) for path in paths]


class Contrast(traits.Int):
    """A scan's contrast as a number, which the kept stages can hold."""

    def __init__(self) -> None:
        super().__init__(0, usedefault=True, desc="from Locate: 0 for a T1w, 1 for a T2w, 2 for a FLAIR, 3 for a CT")


def metrics(desc: str = "measurements for quality control, by the names in the manual") -> traits.Dict:
    return traits.Dict(traits.Str, traits.Float, desc=desc)


def files(desc: str) -> traits.Dict:
    return traits.Dict(traits.Str, traits.Str, desc=f"{desc}, by their place in the output folder")
