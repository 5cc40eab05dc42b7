"""The real hospital scans of the training data, placed in template space without resampling.

They are `train/clinic/PERSON[_VISIT]_CONTRAST.nii.gz`. A person's later scans are registered to their first T1w.
"""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from resectionprep.imaging.alignment import alignments
from resectionprep.imaging.conform import conform
from resectionprep.imaging.inspection import T1W
from resectionprep.imaging.intensity import normalise, standardise
from resectionprep.imaging.preparation import with_dark_fluid
from resectionprep.imaging.template import FINE, shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.networks.folder import Network
from resectionprep.parcellation.builtin import parcellate
from resectionprep.registration.scans import rigid
from resectionprep.training.outlines import TRAINING_OUTLINES, outlined

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClinicScan:
    """One prepared scan: its `image` and, for a T1w, the parcellator's `dseg` and the `cavity` and `unsure` masks."""

    folder: Path

    @property
    def person(self) -> str:
        return self.folder.name.split("_")[0]

    @property
    def contrast(self) -> str:
        return self.folder.name.split("_")[-1]

    def load(self, name: str) -> Volume:
        return Volume.load(self.folder / f"{name}.npy")


def scans(folder: Path) -> list[ClinicScan]:
    return [ClinicScan(path.parent) for path in sorted(folder.glob("*/image.npy"))]


def prepare(data: Path, folder: Path, locator: Network, parcellator: Network) -> None:
    """Prepare every hospital scan under `data` into `folder`."""
    template, firsts = shipped_template(), dict[str, tuple[Volume, np.ndarray]]()
    for path in sorted(data.glob("train/clinic/*.nii.gz"), key=lambda path: (T1W not in path.name, path.name)):
        scan, image = ClinicScan(folder / path.name.partition(".")[0]), normalise(conform(path))
        to_template = next(alignments(image, locator)).to_template
        first, placed = firsts.setdefault(scan.person, (image, to_template))
        if first is not image:  # The scans of one visit share the scanner's coordinates.
            guess = np.linalg.inv(to_template) @ placed if scan.contrast == T1W else np.eye(4)
            to_template = placed @ np.linalg.inv(rigid(first, image, guess, template.brain_of(placed)))
        scan.folder.mkdir(parents=True, exist_ok=True)
        if scan.contrast == T1W:
            image = standardise(image, to_template, template)
            usual = with_dark_fluid(image, to_template).moved(to_template)
            parcellate(usual, np.eye(4), FINE, parcellator).labels.save(scan.folder / "dseg.npy")
            for kind in ("cavity", "unsure"):
                outlined(TRAINING_OUTLINES, path, kind).moved(to_template).save(scan.folder / f"{kind}.npy")
        image.moved(to_template).save(scan.folder / "image.npy")
        log.info("Prepared %s", scan.folder.name)
