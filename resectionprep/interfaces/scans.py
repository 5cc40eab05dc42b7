"""Stages that every scan goes through."""

from nipype.interfaces.base import traits

from resectionprep.imaging.conform import conform
from resectionprep.imaging.field_of_view import FieldOfView
from resectionprep.imaging.intensity import normalise, standardise
from resectionprep.imaging.preparation import locate
from resectionprep.imaging.template import shipped_template
from resectionprep.interfaces.base import Given, Inputs, Outputs, ScanInputs, Stage
from resectionprep.interfaces.traits import Affine, AnyFile, Image, Labels, View, metrics


class Normalise(Stage):
    """Check a scan's header, and scale its intensities to run from 0 to 1."""

    class input_spec(Inputs):
        t1w = AnyFile("a T1w as NIfTI or MGZ, in any axis order and data type")

    class output_spec(Outputs):
        image = Image("the normalised scan; voxels under 0.75 mm are averaged to about 1 mm")

    def compute(self, given: Given) -> dict:
        return {"image": normalise(conform(given.t1w))}


class Locate(Stage):
    """Find a head's affine to the template. A scan that is no T1-weighted head is refused."""

    heavy = kept = True

    class input_spec(Normalise.input_spec):
        image = Image("that scan, from Normalise")
        role = traits.Enum("postop", "preop", usedefault=True, desc="when it was taken, which names its metrics")

    class output_spec(Outputs):
        to_template = Affine("the affine to MNI152NLin2009cAsym")
        metrics = metrics()

    def compute(self, given: Given) -> dict:
        to_template, aligned, in_view = locate(given.image, given.t1w)
        measured = {f"{given.role}_coverage": 100 * in_view, f"{given.role}_alignment": aligned}
        return {"to_template": to_template, "metrics": measured}


class Standardise(Stage):
    """Remove a scan's smooth bias field, and put white matter at 1. The networks expect both."""

    activity = "Reading the scans"

    class input_spec(ScanInputs):
        image = Image("a T1w from Normalise")

    class output_spec(Outputs):
        image = Image("the standardised scan, on the same grid")

    def compute(self, given: Given) -> dict:
        return {"image": standardise(given.image, given.to_template, shipped_template())}


class FindFieldOfView(Stage):
    """Find where the sides of a scan, padding or defacing cut the brain."""

    class input_spec(ScanInputs):
        cavity = Labels("a cavity, which is not out of view even if skull stripping has emptied it", optional=True)

    class output_spec(Outputs):
        view = View("masks of the blank voxels at a cut, and of the brain that is missing")

    def compute(self, given: Given) -> dict:
        return {"view": FieldOfView.of(given.image, given.to_template, given.cavity)}
