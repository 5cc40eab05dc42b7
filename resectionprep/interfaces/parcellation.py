"""Stages that label the anatomy as it was before surgery."""

from pathlib import Path

from nipype.interfaces.base import File, traits

from resectionprep.imaging.conform import Source
from resectionprep.imaging.template import shipped_template
from resectionprep.interfaces.base import Given, Inputs, Outputs, ScanInputs, Stage
from resectionprep.interfaces.traits import AnyFile, Image, Labels, Transforms, View
from resectionprep.networks.folder import Network
from resectionprep.parcellation import antspynet, builtin, freesurfer
from resectionprep.remnants.estimate import before_collapse, estimate_collapse, fill_cavity


class _ParcellatorInputs(ScanInputs):
    t1w = AnyFile("the scan's own file, for its grid")


class _LabelOutputs(Outputs):
    labels = Labels("DKT regions in FreeSurfer's numbering")


class LabelRegions(Stage):
    """Label the DKT regions with the bundled parcellator."""

    heavy, kept, activity, input_spec = True, True, "Labelling the brain regions", _ParcellatorInputs

    class output_spec(_LabelOutputs):
        brain = Labels("the brain, with its ventricles and sulci")
        grey = Image("the probability of grey matter")

    def compute(self, given: Given) -> dict:
        grid = Source.open(given.t1w).grid
        found = builtin.parcellate(given.image, given.to_template, grid, Network.of(builtin.WEIGHTS))
        return {"labels": found.labels, "brain": found.brain, "grey": found.grey}


class ANTsPyNetLabels(Stage):
    """Label the DKT regions with ANTsPyNet, as Arnold et al. (2022) do."""

    heavy, kept, output_spec = True, True, _LabelOutputs

    class input_spec(_ParcellatorInputs):
        weights = traits.List(
            File(exists=True), mandatory=True, desc="ANTsPyNet's weights and templates, in one folder"
        )

    def compute(self, given: Given) -> dict:
        return {"labels": antspynet.parcellate(given.image, Source.open(given.t1w).grid, Path(given.weights[0]).parent)}


class FreeSurferLabels(Stage):
    """Take in FreeSurfer's or FastSurfer's labels. They are refused unless they fit the scan."""

    output_spec = _LabelOutputs

    class input_spec(_ParcellatorInputs):
        aparc = AnyFile("aparc.DKTatlas+aseg.mgz")

    def compute(self, given: Given) -> dict:
        return {"labels": freesurfer.import_labels(given.aparc, given.image, Source.open(given.t1w).grid)}


class ClearGuesses(Stage):
    """Clear what a parcellator drew where there is no tissue to see: beyond a scan's edge, and in an old cavity."""

    output_spec = LabelRegions.output_spec

    class input_spec(Inputs):
        labels = Labels("from any parcellator")
        brain = Labels("from LabelRegions")
        grey = Image("from LabelRegions")
        view = View("from FindFieldOfView")
        earlier = Labels("the cavity of an earlier operation", optional=True)

    def compute(self, given: Given) -> dict:
        labels = (
            given.labels.with_data(given.labels.data * (given.earlier.data == 0)) if given.earlier else given.labels
        )
        images = {"labels": labels, "brain": given.brain, "grey": given.grey}
        return {name: given.view.cleared(image) for name, image in images.items()}


class FillCavity(Stage):
    """Estimate the pre-op scan, from the mirrored other hemisphere: undo the collapse, and fill the cavity."""

    heavy, activity = True, "Estimating the missing anatomy"

    class input_spec(ScanInputs):
        cavity = Labels("the cavity, on that scan")

    class output_spec(Outputs):
        image = Image("the scan as it may have been before surgery, on its own grid")
        hole = Labels("where that was filled")
        collapse = Transforms("the transform that resamples that onto the scan as it is, and its inverse")

    def compute(self, given: Given) -> dict:
        placed = given.to_template, shipped_template()
        collapse = estimate_collapse(given.image, given.cavity, *placed)
        image, hole = before_collapse(given.image, given.cavity, collapse)
        return {"image": fill_cavity(image, hole, *placed), "hole": hole, "collapse": collapse}
