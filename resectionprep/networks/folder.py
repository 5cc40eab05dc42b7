"""Model folders: `model.json` and one file of plain arrays for each network. Loading one runs no code."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from resectionprep.errors import BadDataError, MissingInputError
from resectionprep.files import atomic, write_json
from resectionprep.networks.unet import UNet

if TYPE_CHECKING:
    import keras

FORMAT_VERSION = 1


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@dataclass(frozen=True)
class Network:
    """One network of a model folder, checked against its checksum."""

    architecture: UNet
    weights: Path
    sha256: str
    training: list[dict] = field(compare=False)

    @classmethod
    def open(cls, folder: Path, name: str) -> Network:
        manifest = folder / "model.json"
        if not manifest.is_file():
            raise MissingInputError(f"{folder} is not a model folder: it has no model.json.")
        try:
            content = json.loads(manifest.read_text(encoding="utf-8"))
            if content["format_version"] != FORMAT_VERSION:
                raise BadDataError(
                    f"{folder} has model format {content['format_version']}, and this release reads "
                    f"format {FORMAT_VERSION}: upgrade resectionprep."
                )
            entry = content["networks"][name]
            architecture = UNet(**entry["unet"] | {"widths": tuple(entry["unet"]["widths"])})
            network = cls(architecture, folder / f"{name}.npz", entry["sha256"], entry["training"])
        except (ValueError, KeyError, TypeError) as error:
            raise BadDataError(f"{manifest} is damaged or lacks the {name} network ({error!r}).") from error
        if not network.weights.is_file() or _sha256(network.weights) != network.sha256:
            raise BadDataError(f"{network.weights} is missing or damaged: its checksum is not model.json's.")
        return network

    @classmethod
    def of(cls, weights: Path) -> Network:
        return cls.open(weights.parent, weights.stem)

    def build(self) -> keras.Model:
        model = self.architecture.build()
        with np.load(self.weights, allow_pickle=False) as arrays:
            model.set_weights([array.astype(np.float32) for array in arrays.values()])
        return model


def save_network(folder: Path, name: str, architecture: UNet, model: keras.Model, training: list[dict]) -> None:
    """Add a network to a model folder, or replace it. `training` lists the schedules that it went through."""
    weights, manifest = folder / f"{name}.npz", folder / "model.json"
    with atomic(weights) as partial:
        np.savez_compressed(partial, *(array.astype(np.float16) for array in model.get_weights()))
    content: dict[str, Any] = {"format_version": FORMAT_VERSION, "networks": {}}
    if manifest.exists():
        content = json.loads(manifest.read_text(encoding="utf-8"))
    content["networks"][name] = {
        "unet": asdict(architecture),
        "sha256": _sha256(weights),
        "training": training,
    }
    write_json(manifest, content)
