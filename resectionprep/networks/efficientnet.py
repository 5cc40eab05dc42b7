"""The network of Arnold et al. (2022): a U-Net with an EfficientNet-B1 encoder."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from resectionprep.errors import BadDataError, MissingInputError

if TYPE_CHECKING:
    import keras

_SKIPS = [f"block{number}a_expand_activation" for number in (6, 4, 3, 2)]
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


@dataclass(frozen=True)
class EfficientUNet:
    """Takes slices (n, height, width, 1) scaled to [0, 1], and returns logits."""

    widths: tuple[int, ...] = (256, 128, 64, 32, 16)
    multiple: ClassVar[int] = 32
    kind: ClassVar[str] = "efficientnet"
    stored_as: ClassVar[str] = "float32"  # Batch normalisation's variances outrun float16.

    def build(self) -> keras.Model:
        import keras
        from keras import layers

        image = keras.Input((None, None, 1))
        colour = layers.Rescaling(255)(layers.Concatenate()([image] * 3))
        encoder = keras.applications.EfficientNetB1(include_top=False, weights=None, input_shape=(None, None, 3))
        taps = [encoder.output, *(encoder.get_layer(name).output for name in _SKIPS)]
        x, *skips = keras.Model(encoder.input, taps, name="encoder")(colour)
        for width, skip in zip(self.widths, [*skips, None], strict=True):
            x = layers.UpSampling2D()(x)
            x = x if skip is None else layers.Concatenate()([x, skip])
            for _ in range(2):
                x = layers.Conv2D(width, 3, padding="same", use_bias=False, kernel_initializer="he_uniform")(x)
                x = layers.ReLU()(layers.BatchNormalization()(x))
        # Cavity is rare, and a network that starts out knowing so is spared the first hundreds of steps.
        head = layers.Conv2D(1, 3, padding="same", bias_initializer=keras.initializers.Constant(-4))
        model = keras.Model(image, head(x))
        for layer in (*model.layers, *encoder.layers):
            if isinstance(layer, layers.BatchNormalization):
                layer.momentum = 0.9  # Keras's 0.99 lags the weights by an epoch on a small set.
        return model


def imagenet_weights(file: Path | None) -> list[np.ndarray]:
    """The encoder's weights from Keras's `efficientnetb1_notop.h5`: this `file`, or with None a download."""
    import keras

    try:
        given = keras.applications.EfficientNetB1(include_top=False, weights=str(file) if file else "imagenet")
    except Exception as error:  # Keras reports a failed download as a bare Exception.
        cause = str(error).partition("\n")[0]
        if file:
            raise BadDataError(f"{file} does not hold EfficientNet-B1's weights without its top: {cause}") from error
        raise MissingInputError(f"ImageNet's weights could not be downloaded: {cause}") from error
    # Keras gives these weights one more rescaling layer, but only when it has downloaded them itself.
    normalisation = next(layer for layer in given.layers if isinstance(layer, keras.layers.Normalization))
    normalisation.adapt_variance.assign(normalisation.adapt_variance * _IMAGENET_STD)
    return given.get_weights()


def start_encoder(weights: list[np.ndarray], model: keras.Model) -> None:
    model.get_layer("encoder").set_weights(weights)
