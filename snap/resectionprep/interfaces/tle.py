"""Stages of the classifier."""

import base64
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.files import digest, write_json, write_text
from resectionprep.imaging.volume import Volume
from resectionprep.interfaces.base import stage
from resectionprep.parcellation.builtin import Parcellation
from resectionprep.reports import citations, page
from resectionprep.settings import MNI
from resectionprep.tables import write_table
from resectionprep.tle import maps, outcome, pictures
from resectionprep.tle.model import Model
from resectionprep.tle.outputs import DISCLAIMER
from resectionprep.tle.protocol import Protocol
from resectionprep.tle.rounds import Round, choose


@stage(files=("labels", "grey"), heavy=True)
def Segment(image: Path, to_template: Path) -> dict:
    found = maps.segment(Volume.load(image), np.loadtxt(to_template))
    return {"labels": found.labels.save("labels.npy"), "grey": found.grey.save("grey.npy")}


@stage(files=("smoothed", "unsmoothed"), values=("measures",), heavy=True)
def GreyMatterMaps(labels: Path, grey: Path, to_template: Path, measures: dict) -> dict:
    found = maps.normalise(Parcellation(Volume.load(labels), Volume.load(grey)), np.loadtxt(to_template))
    return {
        "smoothed": maps.save(found.smoothed, "smoothed.nii"),
        "unsmoothed": maps.save(found.modulated, "unsmoothed.nii"),
        "measures": found.measures | {"coverage_percent": round(measures["preop_coverage"], 1)},
    }


@stage(values=("prediction",), heavy=True)
def Predict(manifest: Path, source: Path, smoothed: Path, unsmoothed: Path, measures: dict) -> dict:
    """Maps that failed QC get no probability."""
    model = Model.open(manifest.parent)
    facts = {"positive": model.positive, "negative": model.negative, "plane_mm": model.plane_mm}
    facts |= {"probability": np.nan, "in_training": digest(source) in model.trained_on}
    if maps.faults(measures):
        return {"prediction": (facts, {})}
    found = model.predict(smoothed if model.map == "smoothed" else unsmoothed, measures["head_size"])
    files = {name: maps.save(getattr(found, name), f"{name}.nii") for name in pictures.MAP_KINDS}
    return {"prediction": (facts | {"probability": found.probability}, files)}


@stage(values=("files", "sidecars", "page", "measures"))
def SubjectOutputs(
    subject: str,
    uri: str,
    image: Path,
    to_template: Path,
    labels: Path,
    grey: Path,
    smoothed: Path,
    unsmoothed: Path,
    measures: dict,
    methods: list[str],
    prediction: tuple[dict, dict] | None = None,
) -> dict:
    """The page, and the `files` and `sidecars` by their keys in `tle.outputs.Names`."""
    scan, affine, faults = Volume.load(image), np.loadtxt(to_template), maps.faults(measures)
    status = "fail" if faults else "pass"
    mosaic = pictures.mosaic(scan, affine)
    Path("mosaic.jpg").write_bytes(base64.b64decode(mosaic.jpeg_base64))
    shown = [*pictures.quality(scan.moved(affine), *map(Volume.load, (labels, grey, unsmoothed, smoothed))), mosaic]
    row = {"participant_id": f"sub-{subject}", **measures, "status": status}
    files = {"smoothed": smoothed, "unsmoothed": unsmoothed, "mosaic": Path("mosaic.jpg")}
    files["volumes"] = write_table(pd.DataFrame([row]), Path("volumes.tsv"))
    about = {"Sources": [uri], "SpatialReference": MNI, "QC": {"Status": status, "Findings": faults}}
    modulated = about | {"Description": "Grey matter times the Jacobian.", "Units": "mm^3 per voxel"}
    sidecars = {"unsmoothed": modulated, "smoothed": modulated | {"SmoothingFWHM": maps.FWHM_MM}}
    facts, drawn = prediction or ({}, {})
    if facts:
        row = {"participant_id": f"sub-{subject}", **facts, "status": status}
        files |= drawn | {"prediction": write_table(pd.DataFrame([row]), Path("prediction.tsv"))}
    if drawn:
        sidecars |= {kind: about | {"Description": text} for kind, text in pictures.MAP_KINDS.items()}
        shown.insert(0, pictures.subject_maps({k: Volume.load(path) for k, path in drawn.items()}, facts["plane_mm"]))
    text, references = citations.cite(methods)
    values = {"measures": measures, "faults": faults, "pictures": shown, "methods": text, "references": references}
    html = page.render("tle_subject.html", disclaimer=DISCLAIMER, label=subject, prediction=facts, **values)
    return {
        "files": {key: str(path.absolute()) for key, path in files.items()},
        "sidecars": {key: str(write_json(Path(f"{key}.json"), each).absolute()) for key, each in sidecars.items()},
        "page": str(write_text(Path("page.html"), html).absolute()),
        "measures": measures,
    }


@stage(values=("probabilities",), heavy=True)
def Validate(planes: Path, protocol: Protocol, part: Round, setting: int, fold: int) -> dict:
    """One fit of the search. `planes` is a map's part of `Cohort.planes`."""
    chosen = protocol.settings[setting]
    plane = np.load(planes, mmap_mode="r")[protocol.planes.index(chosen.plane_mm)]
    return {"probabilities": outcome.validate(plane, part, fold, protocol.folds, chosen).tolist()}


@stage(files=("outcome",), heavy=True)
def Conclude(planes: Path, protocol: Protocol, part: Round, validated: list[float] | None = None) -> dict:
    """A round's last fit. `validated` has the search's results end to end, by setting and then by fold."""
    number = 0
    if validated:
        held = [subject for _, fold in part.folds(protocol.folds) for subject in fold]
        number = choose(part.labels_of(held), np.reshape(validated, (len(protocol.settings), len(held))))
    chosen = protocol.settings[number]
    plane = np.load(planes, mmap_mode="r")[protocol.planes.index(chosen.plane_mm)]
    return {"outcome": outcome.conclude(plane, part, chosen, number).save(Path("outcome.npz"))}
