"""The classifier's output folder: the names of a subject's files."""

from dataclasses import dataclass
from pathlib import Path

from resectionprep.data import MNI

FORMAT_KEY = "ResectionprepTleFormatVersion"
DISCLAIMER = "A research tool, not a medical device: nothing here is a diagnosis."
_NAMES = {
    "smoothed": f"space-{MNI}_label-GM_desc-smoothed_probseg.nii.gz",
    "unsmoothed": f"space-{MNI}_label-GM_desc-unsmoothed_probseg.nii.gz",
    "activation": f"space-{MNI}_desc-activation_map.nii.gz",
    "evidence": f"space-{MNI}_desc-evidence_map.nii.gz",
    "zscore": f"space-{MNI}_desc-zscore_map.nii.gz",
    "volumes": "desc-hippocampus_volumes.tsv",
    "prediction": "desc-classifier_measures.tsv",
    "mosaic": "desc-mosaic.jpg",
}


@dataclass(frozen=True)
class Names:
    """`session` is empty in a data set that has none."""

    label: str
    session: str

    def __getitem__(self, output: str) -> Path:
        """An output's path from the top of the folder."""
        parts = [f"sub-{self.label}", *[f"ses-{self.session}"] * bool(self.session)]
        folder = Path(parts[0], "figures") if output == "mosaic" else Path(*parts, "anat")
        return folder / "_".join([*parts, _NAMES[output]])
