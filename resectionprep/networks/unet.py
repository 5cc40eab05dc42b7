"""The U-Net behind every shipped model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    import keras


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

    def build(self) -> keras.Model:
        import keras
        from keras import layers

        conv, upsample = {2: (layers.Conv2D, layers.UpSampling2D), 3: (layers.Conv3D, layers.UpSampling3D)}[
            self.dimensions
        ]

        def relu_conv(width: int, size: int = 3, strides: int = 1) -> layers.Layer:
            padding = "same" if strides == 1 else "valid"
            return conv(width, size, strides, padding, activation="relu", kernel_initializer="he_uniform")

        x = image = keras.Input((*[None] * self.dimensions, self.inputs))
        skips = []
        for level, width in enumerate(self.widths):
            x = relu_conv(width, 2, 2)(x) if level else relu_conv(width)(x)
            x = relu_conv(width)(x)
            if level > 1:
                x = x + relu_conv(width)(x)
            skips.append(x)
        for level in reversed(range(len(self.widths) - 1)):
            width = self.widths[level]
            x = relu_conv(width)(upsample(2)(conv(width, 1)(x)) + skips[level])
            x = relu_conv(width if level else self.head_width)(x)
        logits = conv(self.outputs, 1, kernel_initializer=keras.initializers.RandomNormal(stddev=0.01))(x)
        return keras.Model(image, logits)
