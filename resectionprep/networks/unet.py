"""The U-Net behind every shipped model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

if TYPE_CHECKING:
    import keras

Features = Any  # (n, *space, channels), or a graph's node for that.


class Layers(Protocol):
    """What a U-Net is made of. It is trained in Keras's layers, and runs in those of `runtime`."""

    def convolve(self, x: Features, width: int) -> Features:
        """A convolution of side 3 that keeps the size, and a ReLU."""

    def halve(self, x: Features, width: int) -> Features:
        """A convolution of side and stride 2, and a ReLU."""

    def rise(self, x: Features, skip: Features) -> Features:
        """A convolution of side 1, with each voxel doubled along each axis and added to `skip`."""


@dataclass(frozen=True)
class UNet:
    """A 2D or 3D U-Net that returns logits. Sides must be multiples of `multiple`.

    It has no normalisation layers: a patch and a whole head then give the same answer, and on a CPU
    each layer is one fused convolution.
    """

    dimensions: int
    inputs: int
    outputs: int
    widths: tuple[int, ...]
    head_width: int
    kind: ClassVar[str] = "unet"
    stored_as: ClassVar[str] = "float16"

    @property
    def multiple(self) -> int:
        return 2 ** (len(self.widths) - 1)

    def features(self, x: Features, layers: Layers) -> Features:
        """All but the last layer, which turns each voxel's `head_width` features into its logits."""
        skips = []
        for level, width in enumerate(self.widths):
            x = layers.halve(x, width) if level else layers.convolve(x, width)
            x = layers.convolve(x, width)
            if level > 1:
                x = x + layers.convolve(x, width)
            skips.append(x)
        x = skips.pop()
        for level in reversed(range(len(skips))):
            x = layers.convolve(layers.rise(x, skips.pop()), self.widths[level])
            x = layers.convolve(x, self.widths[level] if level else self.head_width)
        return x

    def weight_shapes(self) -> list[tuple[int, ...]]:
        """Of each layer's kernel and bias, in Keras's order."""
        layers = _Shapes(self.dimensions)
        layers.note(self.features(np.zeros(self.inputs), layers), self.outputs, 1)
        return layers.shapes

    def build(self) -> keras.Model:
        import keras

        image, layers = keras.Input((*[None] * self.dimensions, self.inputs)), _KerasLayers(self.dimensions)
        features = self.features(image, layers)
        head = layers.conv(self.outputs, 1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.01))
        return keras.Model(image, head(features))


class _KerasLayers:
    def __init__(self, dimensions: int):
        from keras import layers

        kinds = {2: (layers.Conv2D, layers.UpSampling2D), 3: (layers.Conv3D, layers.UpSampling3D)}
        self.conv, self.upsample = kinds[dimensions]

    def convolve(self, x: Features, width: int) -> Features:
        return self.conv(width, 3, 1, "same", activation="relu", kernel_initializer="he_uniform")(x)

    def halve(self, x: Features, width: int) -> Features:
        return self.conv(width, 2, 2, activation="relu", kernel_initializer="he_uniform")(x)

    def rise(self, x: Features, skip: Features) -> Features:
        return self.upsample(2)(self.conv(skip.shape[-1], 1)(x)) + skip


class _Shapes:
    def __init__(self, dimensions: int):
        self.dimensions, self.shapes = dimensions, list[tuple[int, ...]]()

    def note(self, x: Features, width: int, side: int) -> Features:
        self.shapes += [(*[side] * self.dimensions, len(x), width), (width,)]
        return np.zeros(width)

    def convolve(self, x: Features, width: int) -> Features:
        return self.note(x, width, 3)

    def halve(self, x: Features, width: int) -> Features:
        return self.note(x, width, 2)

    def rise(self, x: Features, skip: Features) -> Features:
        return self.note(x, len(skip), 1)
