"""The viewer's volumes, the masks that are corrected in it, and the training set that those make."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np

from resectionprep.bids import derivatives
from resectionprep.cavity.supplied import read_mask
from resectionprep.errors import BadDataError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.volume import Box, Volume
from resectionprep.system.files import atomic, copy, write_json
from resectionprep.web.cases import Case, Store, remove
from resectionprep.web.reviews import changing_mask

MASKS = "derivatives/corrected"


def viewer_folder(case: Case) -> Path:
    return (case.results or case.original) / f"sub-{case.label}/viewer"


def about(case: Case) -> dict:
    return json.loads((viewer_folder(case) / "box.json").read_bytes())


def _box(case: Case) -> Box:
    box = about(case)
    return tuple(slice(start, start + size) for start, size in zip(box["start"], box["shape"], strict=True))


def shown_volume(case: Case, name: str) -> bytes:
    """As NIfTI with no tilt, so that the viewer keeps the voxels in our order however oblique the scan is."""
    volume = Volume.load(viewer_folder(case) / f"{name}.nii.gz")
    return nib.Nifti1Image(volume.data, np.diag([*volume.grid.spacing_mm, 1])).to_bytes()


def shown_mask(case: Case) -> bytes:
    """The latest mask in the viewer's box: a byte for each voxel, with x running fastest."""
    if case.draft.exists():
        return read_mask(case.draft).data[_box(case)].tobytes("F")
    return Volume.load(viewer_folder(case) / "mask.nii.gz").data.astype(bool).tobytes("F")


def save_draft(case: Case, drawn: bytes) -> None:
    """The reverse of `shown_mask`. The box holds the whole cavity."""
    source, box = Source.open(case.input("postop")), _box(case)
    mask = np.zeros(source.grid.shape, bool)
    if len(drawn) != mask[box].size:
        raise BadDataError("The drawing does not have the size of this case's scan.")
    mask[box] = np.frombuffer(drawn, np.uint8).reshape(mask[box].shape, order="F")
    with atomic(case.draft) as partial:
        source.write_like(Volume(mask, source.grid.affine), partial)
    case.update(revision=case.revision + 1)  # Another window's drawing must not take this one's place.


def _add_scan(scan: Path, target: Path) -> None:
    with atomic(target) as partial:
        if scan.name.endswith(".nii.gz"):
            copy(scan, partial)
        else:
            source = Source.open(scan)
            source.write_like(source.read(), partial)


def _add_to_training(root: Path, case: Case) -> None:
    write_json(root / "dataset_description.json", {"Name": "Cases with corrected masks", "BIDSVersion": "1.10.0"})
    derivatives.write_description(root / MASKS, "masks corrected in the web app", {})
    for session in {"preop", "postop"} & case.inputs.keys():
        target = root / f"sub-{case.label}/ses-{session}/anat/sub-{case.label}_ses-{session}_T1w.nii.gz"
        if not target.exists():
            _add_scan(case.input(session), target)
    with atomic(case.output("cavity", root / MASKS)) as partial:
        copy(case.draft, partial)


def adopt(store: Store, case: Case, results: Path) -> None:
    """Make the draft's `results` the case's. The draft goes last, so an interrupted call loses nothing."""
    _add_to_training(store.training, case)
    with changing_mask(case):
        remove(case.corrected)
        results.rename(case.corrected)
    case.draft.unlink()


def forget(store: Store, case: Case) -> None:
    """Drop every correction of a case, from the training set too."""
    case.draft.unlink(missing_ok=True)
    remove(case.corrected, *(root / f"sub-{case.label}" for root in (store.training / MASKS, store.training)))
