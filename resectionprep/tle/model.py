"""A study's model folder, and what it says of one subject."""

from __future__ import annotations

from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from resectionprep.errors import BadDataError
from resectionprep.group.statistics import Adjustment
from resectionprep.imaging.volume import Volume
from resectionprep.networks.folder import (
    DAMAGE,
    Network,
    amend_manifest,
    read_arrays,
    read_manifest,
    require_checksum,
    save_network,
)
from resectionprep.system.files import atomic, digest
from resectionprep.tle.classifier import Classifier
from resectionprep.tle.covariates import Coding
from resectionprep.tle.cubes import cubes_of, on_fine_grid
from resectionprep.tle.fitting import Trained
from resectionprep.tle.maps import up_to_one
from resectionprep.tle.places import Places
from resectionprep.tle.planes import in_template, planes_of, read_map, shrink
from resectionprep.tle.protocol import MAPS, PIXELS_MM, PLANES_MM, SIDE_MM, Setting
from resectionprep.tle.reference import Reference
from resectionprep.tle.whole_map import WholeMap

_NAME, _ARRAYS = "classifier", "study.npz"


@dataclass(frozen=True, eq=False)
class Model:
    """Either a `whole_map` model of `places`, or a `network` on one plane.

    `trained_on` has the checksums of the training scans. A folder of format 1 has no `reference` and no `adjustment`.
    """

    map: str
    positive: str
    negative: str
    trained_on: list[str]
    coding: Coding
    reference: Reference | None
    places: Places | None
    whole_map: WholeMap | None
    network: Network | None
    plane_mm: int | None
    adjustment: Adjustment | None

    @classmethod
    def open(cls, folder: Path) -> Model:
        manifest = read_manifest(folder)
        try:
            about, arrays = manifest["study"], {}
            if "sha256" in about:
                require_checksum(folder / _ARRAYS, about["sha256"])
                arrays = read_arrays(folder / _ARRAYS)
            whole_map = _restored(WholeMap, "whole_map", arrays)
            model = cls(
                **{key: about[key] for key in ("map", "positive", "negative", "trained_on")},
                coding=Coding(dict(about.get("covariates", {}))),
                reference=_restored(Reference, "reference", arrays),
                places=_restored(Places, "places", arrays),
                whole_map=whole_map,
                network=None if whole_map else Network.open(folder, _NAME, (Classifier,)),
                plane_mm=about.get("plane_mm"),
                adjustment=_restored(Adjustment, "adjustment", arrays),
            )
            shapes = [(SIDE_MM // pixel_mm,) * 2 for pixel_mm in PIXELS_MM]
            known = model.places if whole_map else model._architecture.shape in shapes and model.plane_mm in PLANES_MM
            if not (known and model.map in MAPS and isinstance(model.trained_on, list)):
                raise ValueError("an unknown network, map or plane")
        except DAMAGE as error:
            raise BadDataError(f"{folder}/model.json does not describe a study's classifier ({error!r}).") from error
        return model

    @property
    def _architecture(self) -> Classifier:
        assert self.network and isinstance(self.network.architecture, Classifier)
        return self.network.architecture

    def _by_network(self, values: np.ndarray, covariates: np.ndarray) -> tuple[float, dict[str, Volume]]:
        """The last layer's activation, and the first's evidence for its detail."""
        assert self.network and self.plane_mm is not None
        trained, planes_mm = Trained(self._architecture, self.network.build().get_weights()), [int(self.plane_mm)]
        plane = shrink(planes_of(values, tuple(planes_mm)), SIDE_MM // self._architecture.shape[0])
        plane = self.adjustment.apply(plane, covariates) if self.adjustment else plane
        (activation,), (evidence,) = trained.maps(plane)
        images = {"activation": activation[-1], "evidence": up_to_one(evidence[0])}
        return trained.probabilities(plane)[0], {kind: in_template([each], planes_mm) for kind, each in images.items()}

    def predict(
        self, maps: dict[str, Path], head_size: float, covariates: np.ndarray
    ) -> tuple[float, dict[str, Volume]]:
        """The probability for a subject's `maps` and one row of `covariates`; and, by kind, the maps that show why."""
        values = read_map(maps[self.map], head_size)
        if self.whole_map and self.places:
            measures = self.places.measure(cubes_of(values)[None])
            probability = self.whole_map.probabilities(measures, covariates)[0]
            evidence = self.places.paint(self.whole_map.evidence(measures, covariates)[0])
            drawn = {"evidence": on_fine_grid(up_to_one(evidence))}
        else:
            probability, drawn = self._by_network(values, covariates)
        if self.reference:
            cubes = cubes_of(values if self.map == "unsmoothed" else read_map(maps["unsmoothed"], head_size))
            drawn["zscore"] = on_fine_grid(self.reference.z_scores(cubes, covariates[0]))
        return float(probability), drawn


def _flattened(name: str, part: Any) -> dict[str, np.ndarray]:
    """A dataclass of arrays, and of more such dataclasses, under names such as `reference.adjustment.slopes`."""
    if not is_dataclass(part):
        return {name: np.asarray(part, np.float32)}
    inner = (_flattened(f"{name}.{field.name}", getattr(part, field.name)) for field in fields(part))
    return {key: array for each in inner for key, array in each.items()}


def _restored(kind: type, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """The reverse of `_flattened`; None if the `arrays` have no such part."""
    if not any(key.startswith(f"{name}.") for key in arrays):
        return None
    keys = (f"{name}.{field.name}" for field in fields(kind))
    return kind(*(_restored(Adjustment, key, arrays) or arrays[key] for key in keys))


def save_plane_network(folder: Path, trained: Trained, setting: Setting) -> None:
    schedule = {"learning_rate": setting.learning_rate, "epochs": setting.epochs, "stop_loss": setting.stop_loss}
    save_network(folder, _NAME, trained.network, trained.model(), [schedule])


def save_model(folder: Path, parts: dict[str, object], **about: object) -> None:
    """`parts` has those of `Model`'s fields that hold arrays, and `about` what goes into model.json."""
    arrays: dict = {key: array for name, part in parts.items() for key, array in _flattened(name, part).items()}
    with atomic(folder / _ARRAYS) as partial:
        np.savez_compressed(partial, **arrays)
    amend_manifest(folder, study={**about, "sha256": digest(folder / _ARRAYS)})
