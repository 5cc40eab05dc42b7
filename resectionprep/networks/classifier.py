"""The CNN and the DAG-CNN of Gleichgerrcht et al. (2021)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True)
class Classifier:
    """Takes planes (n, *shape, 1) and returns the logit of the positive class. `kernels` are sides in pixels.

    As in the paper's public code, each convolution has batch normalisation, the second has stride 2, and 2×2 pooling
    follows the first two. The DAG adds the first layer to the third. Their sizes and channels differ, so the first
    goes through average pooling and a 1×1 convolution.
    """

    shape: tuple[int, ...]
    filters: tuple[int, ...]
    kernels: tuple[int, ...]
    dag: bool = False
    multiple: ClassVar[int] = 1
    stored_as: ClassVar[str] = "float32"

    @property
    def layers(self) -> tuple[str, ...]:
        """The layers that have activation maps."""
        return ("conv1", "conv2", "conv3", "addition")[: 3 + self.dag]

    def build(self, plain: bool = False) -> keras.Model:
        """With `plain`, of Keras's own convolutions: the same weights and answers, more slowly."""
        import keras
        from keras import layers

        from resectionprep.networks.spectral import SpectralConv2D

        x = image = keras.Input((*self.shape, 1))
        blocks = []
        for number, (filters, kernel) in enumerate(zip(self.filters, self.kernels, strict=True), 1):
            convolution = layers.Conv2D if plain else SpectralConv2D
            x = convolution(filters, kernel, 2 if number == 2 else 1, "same", use_bias=False)(x)
            x = layers.ReLU(name=f"conv{number}")(layers.BatchNormalization(momentum=0.8)(x))
            x = layers.MaxPooling2D(padding="same")(x) if number < 3 else x
            blocks.append(x)
        if self.dag:
            skip = layers.Conv2D(self.filters[-1], 1)(layers.AveragePooling2D(4, padding="same")(blocks[0]))
            x = layers.Add(name="addition")([x, skip])
        return keras.Model(image, layers.Dense(1, kernel_initializer="zeros", name="logit")(layers.Flatten()(x)))
