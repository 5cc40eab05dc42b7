"""Scans in the forms that users have them."""

import zipfile

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

from resectionprep.imaging.volume import Volume

PATIENT = "Secretname^Patient"


def small_head():
    """Noise on a tilted grid with unequal voxels, so that any mirroring or shift shows."""
    turn = np.array([[0.96, -0.28, 0], [0.28, 0.96, 0], [0, 0, 1]])
    affine = np.eye(4)
    affine[:3] = np.c_[turn * [4, 5, 6], [-40, -70, -50]]
    return Volume(np.random.default_rng(0).integers(1, 1000, (24, 26, 20)).astype(np.int16), affine)


def write_dicom(scan, folder, description="T1 MPRAGE", series=1, study="first", modality="MR"):
    """One file for each slice of the last axis, with no suffix, as scanners write them."""
    folder.mkdir(parents=True, exist_ok=True)
    lps, spacing = np.diag([-1, -1, 1, 1]) @ scan.affine, scan.grid.spacing_mm
    data = scan.data if scan.data.dtype == np.int16 else np.rint(scan.data / scan.data.max() * 4000)
    for k in range(data.shape[2]):
        file = Dataset()
        file.file_meta = FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.SOPClassUID, file.SOPInstanceUID = MRImageStorage, generate_uid(entropy_srcs=[study, f"{series}.{k}"])
        file.StudyInstanceUID = generate_uid(entropy_srcs=[study])
        file.SeriesInstanceUID = generate_uid(entropy_srcs=[study, str(series)])
        file.PatientName, file.Modality, file.SeriesDescription = PATIENT, modality, description
        file.SeriesNumber, file.InstanceNumber, file.ImageType = series, k + 1, ["ORIGINAL", "PRIMARY", "M"]
        file.ImageOrientationPatient = (lps[:3, :2] / spacing[:2]).T.ravel().round(7).tolist()
        file.ImagePositionPatient = (lps @ [0, 0, k, 1])[:3].round(5).tolist()
        file.PixelSpacing, file.SliceThickness = spacing[[1, 0]].round(6).tolist(), round(float(spacing[2]), 6)
        file.set_pixel_data(
            np.ascontiguousarray(data[..., k].T, np.int16), "MONOCHROME2", 16, generate_instance_uid=False
        )
        file.save_as(folder / f"IM{series}_{k:04}", enforce_file_format=True)
    return folder


def zipped(folder, archive, prefix="export/"):
    with zipfile.ZipFile(archive, "w") as packed:
        for path in sorted(folder.rglob("IM*")):
            packed.writestr(prefix + path.name, path.read_bytes())
    return archive
