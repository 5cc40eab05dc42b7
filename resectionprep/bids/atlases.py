"""Each patient's connectome nodes, as an atlas for QSIRecon and XCP-D."""

import hashlib
import re
from pathlib import Path

import nibabel as nib
import numpy as np

from resectionprep.bids import derivatives
from resectionprep.data import MNI
from resectionprep.imaging.volume import Volume
from resectionprep.system.files import write_json, write_text


def patient_atlas_name(subject: str, session: str) -> str:
    """Letters and digits only. The checksum keeps apart the labels that would run together."""
    check = hashlib.sha256(f"{subject}_{session}".encode()).hexdigest()[:4]
    return re.sub(r"[^A-Za-z0-9]", "", f"Sub{subject}Ses{session}") + check


def write_atlas(nodes: Volume, name: str, folder: Path) -> list[Path]:
    """A patient's nodes as QSIRecon and XCP-D take an atlas: stored LPS+, with the sform zeroed."""
    stem = folder / f"tpl-{MNI}/tpl-{MNI}_atlas-{name}_dseg"
    about = {"Name": name, "Description": "DKT connectome nodes without what was resected.", "License": "n/a"}
    files = [
        write_json(folder / f"atlas-{name}_description.json", about | {"Authors": ["resectionprep"], "SampleSize": 1}),
        write_json(stem.with_suffix(".json"), about),
        write_text(stem.with_suffix(".tsv"), derivatives.node_names()),
    ]
    turned = nib.Nifti1Image(nodes.data.astype(np.int16), nodes.affine).as_reoriented([[0, -1], [1, -1], [2, 1]])
    image = nib.Nifti1Image(np.asarray(turned.dataobj), None)
    image.set_qform(turned.affine, code="mni")
    image.header.set_xyzt_units("mm")
    image.to_filename(stem.with_suffix(".nii.gz"))
    return [*files, stem.with_suffix(".nii.gz")]
