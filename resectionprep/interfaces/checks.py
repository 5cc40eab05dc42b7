"""Stages of quality control."""

from dataclasses import replace

import numpy as np
from nipype.interfaces.base import traits

from resectionprep import qc
from resectionprep.cavity.expectation import Expectation, expectation_metrics
from resectionprep.cavity.supplied import checksum
from resectionprep.imaging.masks import on_grid
from resectionprep.imaging.preparation import fluid_limit, white_over_grey
from resectionprep.imaging.template import shipped_template
from resectionprep.interfaces.base import Given, Inputs, Outputs, ScanInputs, Stage
from resectionprep.interfaces.registration import CavityInputs
from resectionprep.interfaces.traits import Affine, Image, Labels, Result, Transforms, View, metrics
from resectionprep.qc import supplied
from resectionprep.qc.review import Review, reviews_of
from resectionprep.remnants.coverage import regions_out_of_view


class _Check(Stage):
    class output_spec(Outputs):
        metrics = metrics()


class ComparePair(_Check):
    """Measure whether two scans show one head, in the right order."""

    class input_spec(CavityInputs):
        earlier = Labels("from EarlierCavity")
        lesion = Labels("from EarlierCavity")

    def compute(self, given: Given) -> dict:
        brain, fluid = shipped_template().brain_of(given.to_template), fluid_limit(given.postop, given.to_template)
        masks = brain, given.cavity, given.earlier, given.lesion
        return {"metrics": qc.pairs.pair_metrics(given.postop, given.preop, given.to_preop, *masks, fluid)}


class CheckCavityMask(_Check):
    """Measure how well the user's mask of the cavity fits the scans."""

    input_spec = CavityInputs

    def compute(self, given: Given) -> dict:
        preop = given.preop and given.preop.moved(np.linalg.inv(given.to_preop))
        return {"metrics": supplied.cavity_metrics(given.cavity, given.postop, given.to_template, preop)}


class CheckRemovedMask(_Check):
    """Measure how well the user's mask of the removed tissue fits the cavity."""

    class input_spec(Inputs):
        removed = Labels("the user's mask, on the pre-op scan")
        to_template = Affine("that scan's affine to the template")
        cavity = Labels("the cavity, on the post-op scan")
        warp = Transforms("from MaskedSyN")

    def compute(self, given: Given) -> dict:
        return {"metrics": supplied.removed_metrics(given.removed, given.cavity, given.warp, given.to_template)}


class CheckRemoval(_Check):
    """Measure whether what was removed lay in the labelled brain, and in view."""

    class input_spec(ScanInputs):
        image = Image("the labelled scan, from Standardise or FillCavity")
        view = View("its field of view")
        labels = Labels("its regions")
        removed = Labels("the removed tissue, on that scan")
        warp = Transforms("from MaskedSyN, if that is a pre-op scan", optional=True)
        cavity = Labels("the cavity, on the post-op scan")

    def compute(self, given: Given) -> dict:
        measured = qc.extent.removal_metrics(on_grid(given.removed, given.labels.grid), given.labels)
        measured["grey_white_contrast"] = white_over_grey(given.image, given.to_template)
        if given.warp:
            measured |= qc.extent.preop_view_metrics(given.warp.to_moving(given.cavity.points()), given.view)
        return {"metrics": measured}


class Assess(Stage):
    """Describe the cavity, and decide whether the session's numbers may be used."""

    class input_spec(Inputs):
        cavity = Labels("the cavity, on the post-op scan")
        to_template = Affine("that scan's affine to the template")
        postop_view = View("that scan's field of view")
        metrics = metrics("what the other stages have measured")
        basis = traits.Str("networks", usedefault=True, desc="what the result is based on, as the tables say it")
        removed = Labels("the removed tissue, on the pre-op scan", optional=True)
        preop_to_template = Affine("the pre-op scan's affine to the template", optional=True)
        expected = traits.Instance(Expectation, desc="the side and lobes that the surgery table states")
        reviews = traits.List(traits.Instance(Review), desc="the session's ratings; those of other masks are left out")
        notes = traits.List(traits.Str, desc="what could not be done")

    class output_spec(Outputs):
        result = Result("the session's result")

    def compute(self, given: Given) -> dict:
        measured = (given.metrics or {}) | qc.extent.cavity_metrics(given.cavity, given.postop_view)
        measured |= expectation_metrics(given.cavity, given.to_template, given.expected or Expectation())
        result = qc.SessionResult.judge(given.cavity, given.removed, given.to_template, measured, given.basis)
        unseen = tuple(regions_out_of_view(given.postop_view, given.to_template))
        reviews = reviews_of(given.reviews or (), [checksum(given.cavity)])
        result = replace(result, reviews=reviews, out_of_view=unseen, preop_to_template=given.preop_to_template)
        return {"result": result.with_notes(*given.notes or ())}
