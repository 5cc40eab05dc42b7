"""Stages that every scan goes through."""

from nipype.interfaces.base import traits

from resectionprep.imaging.conform import conform
from resectionprep.imaging.field_of_view import FieldOfView
from resectionprep.imaging.inspection import CONTRASTS, CT
from resectionprep.imaging.intensity import normalise, standardise
from resectionprep.imaging.preparation import locate, require_t1w
from resectionprep.imaging.template import shipped_template
from resectionprep.interfaces.base import Given, Inputs, Outputs, ScanInputs, Stage
from resectionprep.interfaces.traits import Affine, AnyFile, Contrast, Image, Labels, View, metrics
from resectionprep.registration.contrast import windowed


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
        any_contrast = traits.Bool(False, usedefault=True, desc="also accept a T2w, a FLAIR or a CT")

    class output_spec(Outputs):
        to_template = Affine("the affine to MNI152NLin2009cAsym")
        contrast = Contrast()
        metrics = metrics()

    def compute(self, given: Given) -> dict:
        to_template, seen, in_view = locate(given.image, given.t1w, given.any_contrast)
        measured = {f"{given.role}_coverage": 100 * in_view, f"{given.role}_alignment": seen.aligned}
        return {"to_template": to_template, "contrast": CONTRASTS.index(seen.contrast), "metrics": measured}


class CheckContrast(Stage):
    """Refuse a post-op scan that is no T1w, unless its mask and a pre-op T1w are given."""

    class input_spec(Normalise.input_spec):
        contrast = Contrast()
        supplied = traits.Bool(False, usedefault=True, desc="whether those two are given")

    class output_spec(Outputs):
        metrics = metrics()

    def compute(self, given: Given) -> dict:
        if not given.supplied:
            require_t1w(CONTRASTS[given.contrast], given.t1w, " That needs a mask of your own, and a pre-op T1w.")
        return {"metrics": {"other_contrast": 1.0} if given.contrast else {}}


class Standardise(Stage):
    """Remove a scan's smooth bias field, and put white matter at 1. The networks expect both."""

    activity = "Reading the scans"

    class input_spec(ScanInputs):
        image = Image("a scan from Normalise")
        contrast = Contrast()

    class output_spec(Outputs):
        image = Image("the standardised scan, on the same grid")

    def compute(self, given: Given) -> dict:
        if CONTRASTS[given.contrast] == CT:
            return {"image": windowed(given.image, given.to_template)}
        return {"image": standardise(given.image, given.to_template, shipped_template())}


class FindFieldOfView(Stage):
    """Find where the sides of a scan, padding or defacing cut the brain."""

    class input_spec(ScanInputs):
        cavity = Labels("a cavity, which is not out of view even if skull stripping has emptied it", optional=True)

    class output_spec(Outputs):
        view = View("masks of the blank voxels at a cut, and of the brain that is missing")

    def compute(self, given: Given) -> dict:
        return {"view": FieldOfView.of(given.image, given.to_template, given.cavity)}
