"""The classifier's Nipype interfaces."""

import base64
from pathlib import Path

import numpy as np
import pandas as pd
from nipype.interfaces.base import File, traits

from resectionprep.data import MNI
from resectionprep.imaging.volume import Volume
from resectionprep.interfaces.base import Given, Inputs, Outputs, ScanInputs, Stage
from resectionprep.interfaces.traits import Affine, AnyFile, Image, Labels, files, metrics
from resectionprep.parcellation.builtin import Parcellation
from resectionprep.reports import citations, page
from resectionprep.system.files import digest, sidecar_of, write_json, write_text
from resectionprep.system.tables import write_table
from resectionprep.tle import maps, outcome, pictures
from resectionprep.tle.model import Model
from resectionprep.tle.outputs import DISCLAIMER, Names
from resectionprep.tle.protocol import Protocol
from resectionprep.tle.rounds import Round, choose


class Segment(Stage):
    """Segment the grey matter and the hippocampi, at 1 mm in template space."""

    heavy, input_spec = True, ScanInputs

    class output_spec(Outputs):
        labels = Labels("DKT regions")
        grey = Image("the probability of grey matter")

    def compute(self, given: Given) -> dict:
        return vars(maps.segment(given.image, given.to_template))


class _TissueInputs(Inputs):
    labels = Labels("from Segment")
    grey = Image("from Segment")
    to_template = Affine("the scan's affine to the template")
    metrics = metrics("what has been measured so far")


class GreyMatterMaps(Stage):
    """Warp the grey matter to the template, modulate it, and smooth it."""

    heavy, input_spec = True, _TissueInputs

    class output_spec(Outputs):
        smoothed = AnyFile("the smoothed map")
        unsmoothed = AnyFile("the map before smoothing")
        metrics = metrics("volumes, and measurements for quality control")

    def compute(self, given: Given) -> dict:
        found = maps.normalise(Parcellation(given.labels, given.grey), given.to_template)
        return {
            "smoothed": maps.save(found.smoothed, "smoothed.nii"),
            "unsmoothed": maps.save(found.modulated, "unsmoothed.nii"),
            "metrics": found.measures | {"coverage_percent": round(given.metrics["preop_coverage"], 1)},
        }


class _MapInputs(Inputs):
    smoothed = AnyFile("from GreyMatterMaps")
    unsmoothed = AnyFile("from GreyMatterMaps")
    metrics = metrics("from GreyMatterMaps")


class Predict(Stage):
    """Apply a study's classifier to one subject. Maps that failed quality control get no probability."""

    heavy = True

    class input_spec(_MapInputs):
        manifest = AnyFile("model.json of the study's model")
        t1w = AnyFile("the subject's scan, to tell whether the model was trained on it")
        label = traits.Str(mandatory=True, desc="the subject's label")
        row = traits.Dict(traits.Str, traits.Str, usedefault=True, desc="the subject's covariates")

    class output_spec(Outputs):
        prediction = traits.Dict(desc="the probability, and what it is a probability of")
        drawn = traits.Dict(traits.Str, File(exists=True), desc="the maps that show why, by kind")

    def compute(self, given: Given) -> dict:
        model = Model.open(given.manifest.parent)
        row: dict = {"positive": model.positive, "negative": model.negative, "plane_mm": model.plane_mm}
        row |= {"probability": np.nan, "in_training": digest(given.t1w) in model.trained_on}
        if maps.faults(given.metrics):
            return {"prediction": row}
        covariates = model.coding.of_subject(given.label, given.row, given.metrics["head_size"])
        probability, volumes = model.predict(vars(given), given.metrics["head_size"], covariates)
        drawn = {kind: maps.save(volume, f"{kind}.nii") for kind, volume in volumes.items()}
        return {"prediction": row | {"probability": probability}, "drawn": drawn}


class SubjectOutputs(Stage):
    """Write a subject's tables, sidecars and page."""

    class input_spec(_TissueInputs, _MapInputs, ScanInputs):
        names = traits.Instance(Names, mandatory=True, desc="the names of the subject's files")
        uri = traits.Str(mandatory=True, desc="the scan's BIDS URI")
        methods = traits.List(traits.Str, mandatory=True, desc="the paragraphs of the methods text")
        prediction = traits.Dict(desc="from Predict")
        drawn = traits.Dict(desc="from Predict")

    class output_spec(Outputs):
        files = files("the files to publish")
        metrics = metrics("as they came in")

    def compute(self, given: Given) -> dict:
        names, drawn, faults = given.names, given.drawn or {}, maps.faults(given.metrics)
        status, mosaic = "fail" if faults else "pass", pictures.mosaic(given.image, given.to_template)
        Path("mosaic.jpg").write_bytes(base64.b64decode(mosaic.jpeg_base64))
        tissues = given.labels, given.grey, Volume.load(given.unsmoothed), Volume.load(given.smoothed)
        shown = [*pictures.quality(given.image.moved(given.to_template), *tissues), mosaic]
        made = {"smoothed": given.smoothed, "unsmoothed": given.unsmoothed, "mosaic": "mosaic.jpg", **drawn}
        for name, row in {"volumes": given.metrics, "prediction": given.prediction}.items():
            if row:
                table = pd.DataFrame([{"participant_id": f"sub-{names.label}", **row, "status": status}])
                made[name] = write_table(table, Path(f"{name}.tsv"))
        about = {"Sources": [given.uri], "SpatialReference": MNI, "QC": {"Status": status, "Findings": faults}}
        modulated = about | {"Description": "Grey matter times the Jacobian.", "Units": "mm^3 per voxel"}
        sidecars = {"unsmoothed": modulated, "smoothed": modulated | {"SmoothingFWHM": maps.FWHM_MM}}
        if drawn:
            sidecars |= {kind: about | {"Description": pictures.MAP_KINDS[kind]} for kind in drawn}
            loaded = {kind: Volume.load(path) for kind, path in drawn.items()}
            shown[:0] = pictures.subject_maps(loaded, given.prediction["plane_mm"])
        text, references = citations.cite(given.methods)
        values = {"measures": given.metrics, "faults": faults, "pictures": shown, "methods": text}
        values |= {"references": references, "label": names.label, "prediction": given.prediction or {}}
        html = write_text(
            Path(f"sub-{names.label}.html"), page.render("tle/subject.html", disclaimer=DISCLAIMER, **values)
        )
        written = self.placed(html, *(write_json(sidecar_of(names[key]), each) for key, each in sidecars.items()))
        written |= {names[key].as_posix(): str(Path(path).absolute()) for key, path in made.items()}
        return {"files": written, "metrics": given.metrics}


class _RoundInputs(Inputs):
    planes = AnyFile("one map's part of Inputs.planes, as a NumPy array")
    protocol = traits.Instance(Protocol, mandatory=True, desc="the study's protocol")
    part = traits.Instance(Round, mandatory=True, desc="the round")


def _plane(given: Given, setting: int) -> np.ndarray:
    return np.load(given.planes, mmap_mode="r")[given.protocol.planes.index(given.protocol.settings[setting].plane_mm)]


class Validate(Stage):
    """Make one fit of a round's search."""

    heavy = True

    class input_spec(_RoundInputs):
        setting = traits.Int(mandatory=True, desc="the number of the setting to try")
        fold = traits.Int(mandatory=True, desc="the number of the fold to hold out")

    class output_spec(Outputs):
        probabilities = traits.List(traits.Float, desc="for the subjects of that fold")

    def compute(self, given: Given) -> dict:
        chosen, plane = given.protocol.settings[given.setting], _plane(given, given.setting)
        return {"probabilities": outcome.validate(plane, given.part, given.fold, given.protocol.folds, chosen).tolist()}


class Conclude(Stage):
    """Make a round's last fit, with the setting that did best in the search, and test it."""

    heavy = True

    class input_spec(_RoundInputs):
        validated = traits.List(traits.Float, desc="the search's probabilities, by setting and then by fold")

    class output_spec(Outputs):
        outcome = AnyFile("the round's Outcome")

    def compute(self, given: Given) -> dict:
        protocol, part, best = given.protocol, given.part, 0
        if given.validated:
            held = [subject for _, fold in part.folds(protocol.folds) for subject in fold]
            best = choose(part.labels_of(held), np.reshape(given.validated, (len(protocol.settings), len(held))))
        found = outcome.conclude(_plane(given, best), part, protocol.settings[best], best)
        return {"outcome": found.save(Path("outcome.npz"))}
