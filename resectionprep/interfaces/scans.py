"""Stages that every scan goes through."""

from pathlib import Path

import numpy as np

from resectionprep.errors import BadDataError
from resectionprep.imaging import intensity
from resectionprep.imaging.alignment import align_to_template
from resectionprep.imaging.conform import conform
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.interfaces.base import stage
from resectionprep.networks.folder import Network

_LEAST_LIKENESS = 0.05
_LEAST_COVERAGE = 0.3


@stage(files=("image",))
def Conform(source: Path) -> dict:
    return {"image": conform(source).save("conformed.nii")}


@stage(files=("image",))
def Normalise(image: Path) -> dict:
    return {"image": intensity.normalise(Volume.load(image)).save("normalised.nii")}


@stage(files=("image", "to_template"), values=("measures",))
def Align(image: Path, source: Path, role: str, weights: Path) -> dict:
    """Find the affine to the template, and standardise the scan's brightness against it."""
    scan, template = Volume.load(image), shipped_template()
    found = align_to_template(scan, template, Network.of(weights))
    if found.likeness < _LEAST_LIKENESS or found.coverage < _LEAST_COVERAGE:
        raise BadDataError(
            f"{source} does not look like a T1-weighted head (likeness to the template {found.likeness:.2f}, "
            f"{found.coverage:.0%} of the brain in view). Check its contrast and the orientation in its header."
        )
    np.savetxt("to_template.txt", found.to_template)
    return {
        "image": intensity.standardise(scan, found.to_template, template).save("standardised.nii"),
        "to_template": "to_template.txt",
        "measures": {f"{role}_coverage": 100 * found.coverage},
    }
