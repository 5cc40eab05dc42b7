"""Stages that measure what was removed of targets and tracts."""

from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from nipype.interfaces.base import traits

from resectionprep.errors import BadDataError, UserError
from resectionprep.imaging.conform import Source
from resectionprep.imaging.itk import seed_ants
from resectionprep.imaging.masks import dilated, warp_mask
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.interfaces.base import Given, Inputs, Outputs, ScanInputs, Stage
from resectionprep.interfaces.registration import SeededInputs
from resectionprep.interfaces.traits import Affine, AnyFile, Labels, Result, Table, Transforms, View, files
from resectionprep.registration import mni, reference
from resectionprep.remnants.nodes import node_image
from resectionprep.reports import pictures
from resectionprep.system.files import sidecar_of, write_json
from resectionprep.system.tables import write_table
from resectionprep.targets import lesions, tracts

_BRAIN_MARGIN_MM = 4


class _RemovalInputs(Inputs):
    labels = Labels("the regions before surgery")
    brain = Labels("the brain mask of the labelled scan")
    removed = Labels("the removed tissue, on that scan")
    template_warp = Transforms("that scan's registration to the template, for what lies there", optional=True)
    result = Result("the session's result; unless it is usable, what was removed is n/a")


class RegisterImage(Stage):
    """Register the scan that a target was drawn on, of any contrast, rigidly to the labelled scan."""

    heavy = kept = True

    class input_spec(ScanInputs, SeededInputs):
        t1w = AnyFile("the labelled scan's own file")
        drawn_on = AnyFile("the other scan")

    class output_spec(Outputs):
        to_image = Affine("the transform that resamples the labelled scan onto the other; none if no fit was found")

    def compute(self, given: Given) -> dict:
        if given.drawn_on.samefile(given.t1w):
            return {"to_image": np.eye(4)}
        seed_ants(given.seed)
        try:
            image = reference.read_reference(given.drawn_on)
            return {"to_image": reference.register(given.image, given.to_template, image, given.drawn_on)}
        except BadDataError:
            return {}


class MeasureTarget(Stage):
    """Measure how much of a target was removed. One that is missing or cannot be placed gives n/a."""

    class input_spec(_RemovalInputs, ScanInputs):
        target = traits.Instance(lesions.Target, mandatory=True, desc="its name, files and space")
        t1w = AnyFile("the labelled scan's own file")
        to_image = Affine("from RegisterImage, if it was drawn on another scan", optional=True)
        to_preop = Affine("from Rigid, if the labelled scan is a pre-op one", optional=True)
        postop_view = View("the post-op scan's field of view, if so", optional=True)
        earlier = Table("the rows of the targets before this one", optional=True)
        earlier_pictures = traits.List(traits.Dict, desc="their pictures")

    class output_spec(Outputs):
        table = Table("those rows, and this target's")
        pictures = traits.List(traits.Dict, desc="those pictures, and this target's")
        residual = Labels("what is left of the target, on the labelled scan")
        result = Result("the result, with a note if the target could not be measured")

    def _shares(self, target: lesions.Target, file: Path, given: Given) -> Volume:
        drawn = lesions.read_target(file, target.threshold)
        if not target.in_template:
            drawn = drawn.moved(Source.open(target.image or given.t1w).to_world(Source.open(file)))
        if target.image and given.to_image is None:
            raise BadDataError("its image could not be registered to the T1w. Is it this patient's?")
        drawn = drawn.moved(np.linalg.inv(given.to_image)) if target.image else drawn
        shares = lesions.on_labelled_scan(drawn, given.brain, given.template_warp if target.in_template else None)
        if given.to_preop is not None:
            lesions.require_seen(shares, given.removed, given.postop_view.moved(given.to_preop))
        return shares

    def compute(self, given: Given) -> dict:
        target, result, shares, fault = given.target, given.result, None, given.target.fault
        try:
            shares = target.file and self._shares(target, target.file, given)
        except UserError as error:
            fault = str(error).replace(str(target.file), "it")
        status = lesions.NOT_MEASURED if fault else result.status if shares else lesions.NO_TARGET
        table = pd.concat([given.earlier, lesions.target_row(target.name, result, status, shares, given.removed)])
        made = {"table": table, "pictures": list(given.earlier_pictures or ())}
        if shares:
            other = target.image and reference.read_reference(target.image).moved(np.linalg.inv(given.to_image))
            shown = given.image, given.to_template, given.labels, given.removed
            made["pictures"].append(asdict(pictures.target(target.name, shares, *shown, other)))
            made["residual"] = shares.with_data((shares.data > 0.5) & (given.removed.data == 0))
        return made | {"result": result.with_notes(f"The target {target.name} is n/a: {fault}") if fault else result}


class CutTracts(Stage):
    """Count the streamlines that the removed tissue cuts. A whole-brain tractogram also gives two connectomes."""

    heavy = True

    class input_spec(_RemovalInputs):
        tracts = traits.List(traits.Instance(tracts.Tract), mandatory=True, desc="their names, files and spaces")
        place = traits.Str(mandatory=True, hash_files=False, desc="a connectome's path, with {} for its desc")

    class output_spec(Outputs):
        table = Table("a row for each file")
        files = files("the connectomes")
        result = Result("the result, with a note for each file that could not be used")

    def compute(self, given: Given) -> dict:
        @cache
        def anatomy(in_template: bool) -> tuple[Volume, Volume, Volume]:
            nodes, warp = node_image(given.labels), given.template_warp
            if not in_template:
                return given.removed, nodes, dilated(given.brain, _BRAIN_MARGIN_MM)
            removed = warp_mask(given.removed, mni.GRID, warp.to_moving, warp.to_fixed)
            return (
                removed,
                mni.labels_in_template(nodes, warp),
                shipped_template().brain_of(np.eye(4), _BRAIN_MARGIN_MM),
            )

        result, rows, written = given.result, [], []
        for tract in given.tracts:
            row = {"name": tract.name, "status": tracts.NO_TRACT, "basis": result.basis}
            try:
                cuts = tract.file and tracts.count_cuts(tract.file, *anatomy(tract.in_template))
            except BadDataError as error:
                cuts, row["status"] = None, lesions.NOT_MEASURED
                result = result.with_notes(f"The tract {tract.name} is n/a: {error}".replace(str(tract.file), "it"))
            if cuts:
                cut = cuts.cut if result.usable else np.nan
                row |= {"streamlines": cuts.streamlines, "cut": cut, "cut_percent": 100 * cut / cuts.streamlines}
                row["status"] = result.status
            for kind in ("intact", "spared") if cuts and cuts.whole_brain and result.usable else ():
                path = Path(given.place.format(tract.name.replace("_", "") + kind.title()))
                about = {"Description": f"Streamlines between each two nodes, {kind}."} | result.to_sidecar(whole=False)
                written += [write_table(tracts.connectome(vars(cuts)[kind]), path), write_json(sidecar_of(path), about)]
            rows.append(row)
        table = pd.DataFrame(rows, columns=tracts.COLUMNS).astype({"streamlines": "Int64", "cut": "Int64"})
        return {"table": table, "files": self.placed(*written), "result": result}
