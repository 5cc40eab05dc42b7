"""Stages that find the cavity, or take in the user's mask of it."""

from pathlib import Path

import numpy as np
from nipype.interfaces.base import File, traits

from resectionprep import qc
from resectionprep.cavity import components, earlier, networks, published, supplied
from resectionprep.cavity.clicks import Click, Mender
from resectionprep.cavity.encoding import VIEWS
from resectionprep.data import DATA
from resectionprep.imaging.conform import Source, conform
from resectionprep.imaging.masks import on_grid
from resectionprep.imaging.resampling import block_mean, resample_support
from resectionprep.imaging.template import COARSE, FINE
from resectionprep.imaging.volume import Volume
from resectionprep.interfaces.base import Given, Inputs, Outputs, PairInputs, ScanInputs, Stage
from resectionprep.interfaces.traits import Affine, AnyFile, Image, Images, Labels, metrics
from resectionprep.networks.folder import Network


class _PlacedInputs(Inputs):
    postop = Image("the post-op scan, from ToNetworkGrid")
    preop = Image("the pre-op scan, from ToNetworkGrid", optional=True)


class _MaskOutputs(Outputs):
    mask = Labels("the mask, on the grid of t1w")
    probability = Image("its probability; the mask is where this is over 0.5")
    metrics = metrics()


class ToNetworkGrid(Stage):
    """Resample a scan, and its pre-op scan if any, onto the networks' 1 mm grid in template space."""

    class input_spec(PairInputs):
        dark_fluid = traits.Bool(True, usedefault=True, desc="darken bright fluid, as models of format 2 expect")

    class output_spec(Outputs):
        postop = Image("the post-op scan on that grid")
        preop = Image("the pre-op scan, rigidly aligned with it")

    def compute(self, given: Given) -> dict:
        scans = {"postop": given.postop, "preop": given.preop and given.preop.moved(np.linalg.inv(given.to_preop))}
        return {k: v and networks.network_view(v, given.to_template, given.dark_fluid) for k, v in scans.items()}


class FindCandidates(Stage):
    """Search the whole head for cavities with the finder, a 3D U-Net at 2 mm."""

    heavy = True

    class input_spec(_PlacedInputs):
        weights = AnyFile("the finder's file in a model folder", default=DATA / "cavity/finder.npz")
        kept = traits.List(File(exists=True), usedefault=True, desc="the files of the finders that a tuned model kept")

    class output_spec(Outputs):
        found = Image("the probability of a cavity")
        alone = Image("with a pre-op scan: the same, judged without it")
        defect = Image("without one: the probability of an old infarct or a cyst")

    def compute(self, given: Given) -> dict:
        finders = [Network.of(Path(file)) for file in (given.weights, *given.kept)]
        alone, defect = networks.find(given.postop, None, *finders)
        if given.preop is None:
            return {"found": alone, "defect": defect}
        return {"found": networks.find_in_pair(given.postop, given.preop, alone, *finders), "alone": alone}


class ExportSlices(Stage):
    """Cut the slices that each view's U-Net takes."""

    class input_spec(_PlacedInputs):
        found = Image("from FindCandidates; without it, every slice is cut for the paper's networks", optional=True)

    class output_spec(Outputs):
        axial = Images("a 4D image around each candidate, with the axial network's input channels")
        coronal = Images("the same for the coronal network")
        sagittal = Images("the same for the sagittal network")

    def compute(self, given: Given) -> dict:
        if given.found is None:
            return networks.all_slices(given.postop)
        return networks.export_slices(given.postop, given.preop, given.found)


class OutlineView(Stage):
    """Outline the cavity, slice by slice, with one view's 2D U-Net."""

    heavy = True

    class input_spec(Inputs):
        slices = Images("this view's output of ExportSlices")
        view = traits.Enum(*VIEWS, mandatory=True, desc="the orientation of the slices")
        weights = AnyFile("the U-Net's file in a model folder", default=DATA / "cavity/outliner.npz")

    class output_spec(Outputs):
        probability = Image("the probability of cavity, on the networks' grid")

    def compute(self, given: Given) -> dict:
        return {"probability": networks.outline(given.slices, given.view, Network.of(given.weights))}


class Vote(Stage):
    """Take the majority of the three views."""

    class input_spec(Inputs):
        axial = Image("the probability from the axial OutlineView")
        coronal = Image("the probability from the coronal OutlineView")
        sagittal = Image("the probability from the sagittal OutlineView")

    class output_spec(Outputs):
        voted = Image("their median, which is over 0.5 where two of the three say cavity")

    def compute(self, given: Given) -> dict:
        return {"voted": networks.vote(given.axial, given.coronal, given.sagittal)}


class Components(Stage):
    """Keep the connected components that are large enough and that the finder saw, on the scan's own grid."""

    kept, activity = True, "Finding the cavity"

    class input_spec(Vote.input_spec):
        voted = Image("from Vote")
        t1w = AnyFile("the scan's own file, for its grid")
        to_template = Affine("its affine to the template, from Locate")
        found = Image("from FindCandidates, unless the model has no finder", optional=True)
        alone = Image("from FindCandidates", optional=True)
        defect = Image("from FindCandidates", optional=True)
        largest_only = traits.Bool(False, usedefault=True, desc="keep only the largest cavity")

    class output_spec(_MaskOutputs):
        views = Labels("which views said cavity: the sum of 1 (sagittal), 2 (coronal) and 4 (axial)")

    def compute(self, given: Given) -> dict:
        to_scan, grid = np.linalg.inv(given.to_template), Source.open(given.t1w).grid
        found, views = (
            given.found or Volume(block_mean(given.voted.data), COARSE.affine),
            [vars(given)[v] for v in VIEWS],
        )
        voxel_mm3, paired = float(np.linalg.det(to_scan)), given.alone is not None
        kept = components.filter_components(given.voted, found, voxel_mm3, given.largest_only, paired, views)
        probability = resample_support(kept.moved(to_scan), grid)
        return {
            "mask": probability.with_data(probability.data > 0.5),
            "probability": probability,
            "views": networks.view_votes([view.moved(to_scan) for view in views], grid),
            "metrics": qc.outline.network_metrics(views, kept, found, given.alone, given.defect),
        }


class PublishedCavity(Stage):
    """Outline the cavity with the published networks of Arnold et al. (2022), on the scan's own slices."""

    heavy, kept, activity, output_spec = True, True, Components.activity, Components.output_spec

    class input_spec(Inputs):
        t1w = AnyFile("the scan's own file")
        to_template = Affine("its affine to the template, from Locate")
        weights = traits.List(File(exists=True), mandatory=True, desc="each view's file in a model folder")

    def compute(self, given: Given) -> dict:
        scan, files = conform(given.t1w), {Path(file).stem: Path(file) for file in given.weights}
        views = [published.outline(scan, view, Network.of(files[view])) for view in VIEWS]
        mask = scan.with_data(published.largest(np.sum([view.data for view in views], axis=0) >= 2))
        *placed, kept = (on_grid(one.moved(given.to_template), FINE) for one in (*views, mask))
        return {
            "mask": mask,
            "probability": mask.with_data(mask.data.astype(np.float32)),
            "views": networks.view_votes([view.with_data(view.data.view(np.uint8)) for view in views], scan.grid),
            "metrics": qc.outline.network_metrics(
                placed, kept, Volume(block_mean(kept.data), COARSE.affine), None, None
            ),
        }


class MendMask(Stage):
    """Add or remove the parts of a mask that a user has clicked on."""

    heavy, output_spec = True, _MaskOutputs

    class input_spec(_PlacedInputs):
        mask = Labels("the mask so far, on the post-op scan's grid")
        to_template = Affine("that scan's affine to the template, from Locate")
        clicks = traits.List(traits.Instance(Click), mandatory=True, desc="in the order in which they are applied")

    def compute(self, given: Given) -> dict:
        mender = Mender(given.postop, given.preop, given.to_template)
        mask = mender.mend_all(given.mask.with_data(given.mask.data > 0), given.clicks)
        return {"mask": mask, "probability": mask.with_data(mask.data.astype(np.float32))}


class EarlierCavity(Stage):
    """Tell an earlier operation's cavity from a lesion, on a pre-op scan."""

    class input_spec(ScanInputs):
        outlined = Labels("what the networks outline on that scan")

    class output_spec(Outputs):
        earlier = Labels("the part that holds fluid")
        lesion = Labels("the solid part")

    def compute(self, given: Given) -> dict:
        cavity, lesion = earlier.cavity_and_lesion(given.outlined, given.image, given.to_template)
        return {"earlier": cavity, "lesion": lesion}


class SuppliedMask(Stage):
    """Bring a user's mask to its scan's grid. One that lies outside the head, or on the other scan, is refused."""

    activity, output_spec = "Reading your mask", _MaskOutputs

    class input_spec(Inputs):
        drawn = AnyFile("a binary mask on any grid: NIfTI, MGZ, .voi or .seg.nrrd")
        t1w = AnyFile("the scan that it was drawn on")
        to_template = Affine("that scan's affine to the template, from Locate")
        other_t1w = AnyFile("the scan from the other side of the operation", optional=True)

    def compute(self, given: Given) -> dict:
        mask = supplied.read_supplied_mask(given.drawn, given.t1w, given.to_template, given.other_t1w)
        return {"mask": mask, "probability": mask.with_data(mask.data.astype(np.float32))}
