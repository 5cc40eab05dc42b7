"""Stages that register a scan to the other scan, to the template, or to a reference image."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
from nipype.interfaces.base import traits

from resectionprep import qc
from resectionprep.bids.atlases import write_atlas
from resectionprep.imaging.conform import Source
from resectionprep.imaging.masks import on_grid, warp_mask
from resectionprep.imaging.resampling import resample_labels
from resectionprep.imaging.template import shipped_template
from resectionprep.interfaces.base import Given, Inputs, Outputs, PairInputs, Stage
from resectionprep.interfaces.traits import Affine, AnyFile, Contrast, Image, Labels, Result, Transforms, files, metrics
from resectionprep.parcellation.normalisation import warp_to_template
from resectionprep.registration import mni, reference, scans
from resectionprep.registration.contrast import like_t1w
from resectionprep.remnants.nodes import node_image
from resectionprep.reports import pictures
from resectionprep.reports.planes import Views


class SeededInputs(Inputs):
    seed = traits.Int(1, usedefault=True, desc="seed for the voxels that a rigid registration samples")


class CavityInputs(PairInputs):
    cavity = Labels("the cavity, on the post-op scan")


class _WarpOutputs(Outputs):
    warp = Transforms("the transform that resamples the pre-op scan or template onto the scan, and its inverse")
    metrics = metrics()


class Rigid(Stage):
    """Register two scans of one person rigidly, with ANTs."""

    heavy, kept, activity = True, True, "Aligning the two scans"

    class input_spec(SeededInputs):
        postop = Image("the post-op T1w, from Standardise")
        to_template = Affine("its affine to the template")
        preop = Image("the pre-op T1w, from Standardise")
        preop_to_template = Affine("its affine to the template")

    class output_spec(Outputs):
        to_preop = Affine("the transform that resamples post-op images onto the pre-op scan")

    def compute(self, given: Given) -> dict:
        heads = given.postop, given.to_template, given.preop, given.preop_to_template
        return {"to_preop": scans.align_heads(*heads, given.seed)}


class LikeT1w(Stage):
    """Give a post-op FLAIR, T2w or CT the contrast of the pre-op T1w. A T1w is passed on as it is."""

    class input_spec(Inputs):
        postop = AnyFile("the post-op scan, from Standardise")
        contrast = Contrast()
        to_template = Affine("its affine to the template")
        preop = AnyFile("the pre-op T1w, from Standardise")
        to_preop = Affine("the rigid transform between the two, from Rigid")

    class output_spec(Outputs):
        postop = Image("the post-op scan, looking like a T1w")

    def compute(self, given: Given) -> dict:
        if not given.contrast:
            return {"postop": given.postop}
        scan, t1w = (Image("").read(path) for path in (given.postop, given.preop))
        return {"postop": like_t1w(scan, given.to_template, t1w.moved(np.linalg.inv(given.to_preop)))}


class MaskedSyN(Stage):
    """Register the pre-op scan by SyN with the cavity masked out of the cost, then fit the tissue's collapse."""

    heavy, kept, output_spec = True, True, _WarpOutputs

    class input_spec(CavityInputs):
        preop = Image("the pre-op T1w, from Standardise")
        to_preop = Affine("the rigid transform between the two, from Rigid")
        rigid_only = traits.Bool(False, usedefault=True, desc="leave the rigid transform as it is")

    def compute(self, given: Given) -> dict:
        brain = shipped_template().brain_of(given.to_template)
        if given.rigid_only:
            warp = scans.undeformed(given.to_preop, brain)
        else:
            warp = scans.deformable(given.postop, given.preop, given.to_preop, given.cavity, brain)
        return {"warp": warp, "metrics": qc.pairs.warp_metrics(given.postop, given.preop, warp, brain, given.cavity)}


class RefitWarp(Stage):
    """Keep the warp that was fitted with the networks' mask if a correction is slight, and else fit it again."""

    heavy, output_spec = True, _WarpOutputs

    class input_spec(MaskedSyN.input_spec):
        first = Labels("the mask before its correction")
        warp = Transforms("from MaskedSyN, with that mask")
        metrics = metrics("from the same")

    def compute(self, given: Given) -> dict:
        if scans.alike(given.cavity, given.first):
            return {"warp": given.warp, "metrics": given.metrics}
        return MaskedSyN().compute(given)


class WarpToTemplate(Stage):
    """Register a scan to the template by demons between their tissue maps."""

    heavy, kept, output_spec = True, True, _WarpOutputs

    class input_spec(Inputs):
        labels = Labels("the scan's labels, from LabelRegions")
        to_template = Affine("its affine to the template")
        cavity = Labels("a cavity to mask out", optional=True)

    def compute(self, given: Given) -> dict:
        return {"warp": warp_to_template(given.labels, given.to_template, given.cavity)}


class RefineToTemplate(Stage):
    """Refine a registration to the template on the intensities."""

    heavy, kept, output_spec = True, True, _WarpOutputs

    class input_spec(Inputs):
        warp = Transforms("from WarpToTemplate")
        image = Image("the T1w, from Standardise")
        brain = Labels("its brain mask")
        cavity = Labels("a cavity to mask out", optional=True)
        template = Image("TemplateFlow's 1 mm T1w of MNI152NLin2009cAsym")

    def compute(self, given: Given) -> dict:
        warp, fit = mni.refine(given.warp, given.image, given.brain, given.template, given.cavity)
        return {"warp": warp, "metrics": {"template_fit": fit}}


class AfterCollapse(Stage):
    """Turn the registration of an estimated pre-op scan to the template into that of the post-op scan itself."""

    class input_spec(Inputs):
        template_warp = Transforms("the estimate's registration to the template")
        collapse = Transforms("from FillCavity")

    class output_spec(Outputs):
        warp = Transforms("the transform that resamples the template onto the post-op scan, and its inverse")

    def compute(self, given: Given) -> dict:
        return {"warp": given.template_warp.after(given.collapse.forward, given.collapse.backward)}


class ToTemplateSpace(Stage):
    """Resample the masks onto the template and, if the result is usable, write the patient's nodes as an atlas."""

    heavy = True

    class input_spec(Inputs):
        removed = Labels("the removed tissue, on the labelled scan")
        nodes_preop = Labels("what is left of the nodes, on that scan")
        template_warp = Transforms("that scan's registration to the template")
        cavity = Labels("the cavity, on the post-op scan")
        warp = Transforms("from MaskedSyN, if the labelled scan is a pre-op one", optional=True)
        result = Result("the session's result")
        atlas = traits.Str(desc="a name for the patient's atlas; without one, only the removed tissue is resampled")

    class output_spec(Outputs):
        removed = Labels("the removed tissue in template space")
        cavity = Labels("with a pre-op scan, the cavity in template space")
        files = files("the atlas's files")

    def compute(self, given: Given) -> dict:
        first, then, atlas = given.warp, given.template_warp, []
        there, back = (lambda p: then.to_moving(first.to_moving(p))), (lambda p: first.to_fixed(then.to_fixed(p)))
        if given.result.usable and given.atlas:
            atlas = write_atlas(mni.labels_in_template(given.nodes_preop, then), given.atlas, Path("atlases"))
        return {
            "removed": warp_mask(given.removed, mni.GRID, then.to_moving, then.to_fixed),
            "cavity": warp_mask(given.cavity, mni.GRID, there, back) if first and given.atlas else None,
            "files": self.placed(*atlas),
        }


class ToReference(Stage):
    """Register a diffusion or functional image rigidly, and resample the mask and the nodes onto it."""

    heavy = True

    class input_spec(CavityInputs, SeededInputs):
        reference = AnyFile("the image, of any contrast")
        role = traits.Enum("either", "preop", "postop", usedefault=True, desc="when it was taken, if that is known")
        labels = Labels("the regions before surgery")
        removed = Labels("the removed tissue, on the labelled scan")
        nodes = Labels("what is left of the nodes, on the post-op scan")
        nodes_preop = Labels("the same on the labelled scan")

    class output_spec(Outputs):
        mask = Labels("the removed tissue if the image is from before surgery, else the cavity")
        nodes = Labels("what is left of the nodes")
        intact = Labels("the nodes before surgery")
        picture = traits.Dict(desc="a picture of the fit, for the report")

    def compute(self, given: Given) -> dict:
        image, grid = reference.read_reference(given.reference), Source.open(given.reference).grid
        to_postop = np.linalg.inv(given.to_preop) if given.preop else np.eye(4)
        candidates = {"preop": given.preop and given.preop.moved(to_postop), "postop": given.postop}
        candidates = {role: scan for role, scan in candidates.items() if scan and given.role in (role, "either")}
        onward, role = reference.match(candidates, given.to_template, given.cavity, image, given.reference, given.seed)
        mask, nodes, labels = given.cavity, given.nodes, given.labels.moved(to_postop)
        if role == "preop":
            mask, nodes = given.removed.moved(to_postop), given.nodes_preop.moved(to_postop)
        views = Views.of(given.cavity, given.to_template)
        return {
            "mask": on_grid(mask.moved(onward), grid),
            "nodes": resample_labels(nodes.moved(onward), grid),
            "intact": resample_labels(node_image(labels).moved(onward), grid),
            "picture": asdict(pictures.reference(views, image.moved(np.linalg.inv(onward)), labels, mask, role)),
        }
