"""Model folders: `model.json` and one file of plain arrays for each network. Loading one runs no code."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from resectionprep.errors import BadDataError, MissingInputError
from resectionprep.networks.efficientnet import EfficientUNet
from resectionprep.networks.unet import UNet
from resectionprep.system.files import atomic, digest, write_json

if TYPE_CHECKING:
    import keras

FORMAT_VERSION = 2
UNFINISHED = "unfinished"
_MOST_BYTES, _LARGEST_SIZE = 2**30, 1024
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, EOFError, TokenError, zlib.error, zipfile.BadZipFile)


class Architecture(Protocol):
    """A dataclass of a network's sizes. `kind` is its key in model.json, and `stored_as` its weights' data type."""

    __dataclass_fields__: ClassVar[dict]
    kind: ClassVar[str]
    stored_as: ClassVar[str]

    @property
    def multiple(self) -> int:
        """What each side of the network's input must be a multiple of."""

    def build(self) -> keras.Model: ...

    def __hash__(self) -> int: ...


def read_manifest(folder: Path) -> dict:
    manifest = folder / "model.json"
    if not manifest.is_file() and (folder / UNFINISHED).is_dir():
        raise MissingInputError(f"{folder} is not finished: run the same resectionprep-train command again.")
    if not manifest.is_file():
        raise MissingInputError(f"{folder} is not a model folder: it has no model.json.")
    try:
        content = json.loads(manifest.read_bytes())
        version, _ = content["format_version"], content["networks"].keys()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadDataError(f"{manifest} is damaged ({error!r}).") from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise BadDataError(
            f"{folder} has model format {version}, and this release reads up to format {FORMAT_VERSION}: "
            "upgrade resectionprep."
        )
    return content


def require_checksum(path: Path, sha256: str) -> None:
    if not path.is_file() or digest(path) != sha256:
        raise BadDataError(f"{path} is missing or damaged: its checksum is not model.json's.")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` by name, as float32. A file that holds anything else raises one of `DAMAGE`."""
    with np.load(path, allow_pickle=False) as file:
        if sum(member.file_size for member in file.zip.infolist()) > _MOST_BYTES:
            raise ValueError("it unpacks to over 1 GB")
        arrays = {name: array.astype(np.float32) for name, array in file.items()}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("some weights are not numbers")
    return arrays


def _architecture(entry: dict, allowed: tuple[type[Architecture], ...]) -> Architecture:
    (known,) = (known for known in allowed if known.kind in entry)
    sizes = np.hstack(list(entry[known.kind].values()))
    if sizes.dtype.kind not in "ib" or sizes.min() < 0 or sizes.max() > _LARGEST_SIZE or sizes.size > 16:
        raise ValueError(f"a network's sizes must be whole numbers up to {_LARGEST_SIZE}")
    return known(**{key: tuple(v) if isinstance(v, list) else v for key, v in entry[known.kind].items()})


@dataclass(frozen=True)
class Network:
    """One network of a model folder, checked against its checksum. Copies are equal, and so are built only once."""

    architecture: Architecture
    weights: Path = field(compare=False)
    sha256: str
    training: list[dict] = field(compare=False)

    @classmethod
    def open(cls, folder: Path, name: str, allowed: tuple[type[Architecture], ...] = (UNet, EfficientUNet)) -> Network:
        try:
            entry = read_manifest(folder)["networks"][name]
            network = cls(_architecture(entry, allowed), folder / f"{name}.npz", entry["sha256"], entry["training"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BadDataError(f"{folder}/model.json is damaged or lacks the {name} network ({error!r}).") from error
        require_checksum(network.weights, network.sha256)
        return network

    @classmethod
    def of(cls, weights: Path) -> Network:
        return cls.open(weights.parent, weights.stem)

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            cause = str(error).partition("\n")[0]
            raise BadDataError(f"{self.weights} does not hold the plain weights of its network: {cause}") from error

    def arrays(self) -> list[np.ndarray]:
        """The weights, in Keras's order."""
        with self._naming_damage():
            arrays, shape = list(read_arrays(self.weights).values()), self.architecture
            if isinstance(shape, UNet) and [array.shape for array in arrays] != shape.weight_shapes():
                raise ValueError("their shapes are not those of model.json")
            return arrays

    def build(self) -> keras.Model:
        with self._naming_damage():
            arrays, model = self.arrays(), self.architecture.build()
            model.set_weights(arrays)
        for layer in normalisations(model):
            layer.finalize_state()
        return model


def normalisations(model: keras.Model) -> list[keras.Layer]:
    """The layers that compute with a copy of their weights, which `finalize_state` renews."""
    return [layer for layer in model._flatten_layers() if hasattr(layer, "finalize_state")]


def amend_manifest(folder: Path, **entries: Any) -> None:
    empty = {"format_version": FORMAT_VERSION, "networks": {}}
    content = read_manifest(folder) if (folder / "model.json").exists() else empty
    networks = content["networks"] | entries.pop("networks", {})
    write_json(folder / "model.json", content | entries | {"networks": networks})


def save_network(folder: Path, name: str, architecture: Architecture, model: keras.Model, training: list[dict]) -> None:
    """Add a network to a model folder, or replace it. `training` lists the schedules that it went through."""
    weights = folder / f"{name}.npz"
    with atomic(weights) as partial:
        np.savez_compressed(partial, *(np.asarray(array, architecture.stored_as) for array in model.get_weights()))
    entry = {architecture.kind: asdict(architecture), "sha256": digest(weights), "training": training}
    amend_manifest(folder, networks={name: entry})
