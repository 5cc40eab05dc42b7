"""Simulated patients as BIDS data sets, with the truth under derivatives/truth."""

from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from resectionprep.bids import derivatives
from resectionprep.imaging.resampling import resample, resample_labels
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.system.files import write_json
from resectionprep.training.simulation.patient import Patient


def start_dataset(root: Path, name: str) -> None:
    write_json(root / "dataset_description.json", {"Name": name, "BIDSVersion": "1.10.0"})
    truth = {"Name": "Truth", "BIDSVersion": "1.10.0", "DatasetType": "derivative"}
    write_json(
        root / "derivatives/truth/dataset_description.json",
        truth | {"GeneratedBy": [{"Name": "resectionprep"}]},
    )


def _scanned(volume: Volume, spacing_mm: tuple[float, ...]) -> Volume:
    """Each voxel is the mean of what it covers, as a thick slice is."""
    corners = volume.grid.corners()
    shape = np.ceil(np.ptp(corners, axis=0) / spacing_mm).astype(int)
    grid = Grid(tuple(shape.tolist()), from_matvec(np.diag(spacing_mm), corners.min(0)))
    samples = max(round(spacing_mm[2] / 1.2), 1)
    shifts = ((np.arange(samples) + 0.5) / samples - 0.5) * spacing_mm[2]
    parts = [resample(volume.moved(from_matvec(np.eye(3), [0, 0, shift])), grid).data for shift in shifts]
    return Volume(np.mean(parts, axis=0), grid.affine)


def write_patient(
    root: Path,
    label: str,
    patient: Patient,
    to_head: np.ndarray,
    rng: np.random.Generator,
    postop_mm: tuple[float, ...] = (1, 1, 1),
    preop_mm: tuple[float, ...] = (1, 1, 1),
    labels: Volume | None = None,
) -> None:
    """Write both sessions. `to_head` takes template space to life size; the head lies differently after surgery."""
    turn = Rotation.from_euler("xyz", rng.normal(0, [6, 3, 3]), degrees=True).as_matrix()
    later = from_matvec(turn, rng.normal(0, 8, 3)) @ to_head
    scans = {
        "preop": _scanned(patient.preop.moved(to_head), preop_mm),
        "postop": _scanned(patient.postop.moved(later), postop_mm),
    }
    for session, scan in scans.items():
        folder = root / f"sub-{label}/ses-{session}/anat"
        folder.mkdir(parents=True, exist_ok=True)
        scan.with_data(np.rint(scan.data * 400).astype(np.int16)).save(folder / f"sub-{label}_ses-{session}_T1w.nii.gz")

    truth = {
        ("postop", "cavity"): _scanned(patient.cavity.moved(later), postop_mm),
        ("postop", "removed"): _scanned(patient.removed.moved(to_head), preop_mm),
    }
    truth = {key: share.with_data(share.data > 0.5) for key, share in truth.items()}
    if labels is not None:
        truth["preop", "dseg"] = resample_labels(labels.moved(to_head), scans["preop"].grid)
    for (session, output), volume in truth.items():
        folder = root / f"derivatives/truth/sub-{label}/ses-{session}/anat"
        folder.mkdir(parents=True, exist_ok=True)
        volume.save(folder / f"{derivatives.stem(label, session, output)}.nii.gz")
