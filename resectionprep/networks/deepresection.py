"""Reading the published networks of Arnold et al. (2022), which are Keras 2 `.h5` files. Only arrays are read.

Each is a 1×1 convolution from one channel to three, and then segmentation_models' U-Net on EfficientNet-B1.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np

from resectionprep.errors import BadDataError
from resectionprep.networks.efficientnet import EfficientUNet
from resectionprep.system.files import require_file

if TYPE_CHECKING:
    import keras

_PARAMETERS = 12_641_175
_DECODER = [f"decoder_stage{n}{half}_{part}" for n in range(5) for half in "ab" for part in ("conv", "bn")]


def _arrays(path: Path) -> dict[tuple[str, str], np.ndarray]:
    """By layer and weight. TensorFlow numbers the layers of each further model in a process, and that is dropped."""
    found: dict[tuple[str, str], h5py.Dataset] = {}

    def note(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and "/" in name and not (item.external or item.is_virtual):
            *_, layer, weight = name.split("/")
            found[re.sub(r"_\d+$", "", layer), re.sub(r"^depthwise_|:0$", "", weight)] = item

    with h5py.File(path) as file:
        file.get("model_weights", file).visititems(note)
        if (count := sum(item.size for item in found.values())) != _PARAMETERS:
            raise ValueError(f"it has {count:,} weights, and not {_PARAMETERS:,}")
        return {key: np.asarray(item, np.float32) for key, item in found.items()}


def _fill(model: keras.Model, arrays: dict[tuple[str, str], np.ndarray]) -> None:
    import keras

    encoder = model.get_layer("encoder")
    (normalisation,) = (layer for layer in encoder.layers if isinstance(layer, keras.layers.Normalization))
    layers = {layer.name: layer for layer in encoder.layers if layer.weights and layer is not normalisation}
    decoder = [layer for layer in model.layers if layer.weights and layer is not encoder]
    layers |= dict(zip([*_DECODER, "final_conv"], decoder, strict=True))
    # The first convolution, w x + b, is our normalisation, (x - mean) / sd, but for the sign of w.
    gain, offset = arrays["conv2d", "kernel"].reshape(3), arrays["conv2d", "bias"]
    arrays["stem_conv", "kernel"] *= np.sign(gain)[:, None]
    normalisation.set_weights([-offset / gain, 1 / gain**2, np.array(0)])
    normalisation.finalize_state()
    for name, layer in layers.items():
        layer.set_weights([arrays[name, weight.name] for weight in layer.weights])
    if not all(np.isfinite(array).all() for array in model.get_weights()):
        raise ValueError("some weights are not numbers")


def read_published(path: Path) -> keras.Model:
    """An `EfficientUNet` that gives the logits of the network in this file."""
    require_file(path)
    try:
        arrays = _arrays(path)
        _fill(model := EfficientUNet().build(), arrays)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BadDataError(f"{path} is not one of DeepResection's networks: {error}") from error
    return model
