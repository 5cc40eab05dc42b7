"""The CNN and the DAG-CNN of Gleichgerrcht et al. (2021)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    import keras

_MOMENTUM, _EPSILON, _SMALL_KERNEL = 0.8, 1e-3, 10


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
    kind: ClassVar[str] = "classifier"
    stored_as: ClassVar[str] = "float32"

    @property
    def layers(self) -> tuple[str, ...]:
        """The layers that have activation maps."""
        return ("conv1", "conv2", "conv3", "addition")[: 3 + self.dag]

    def build(self, fast: bool = False) -> keras.Model:
        """Of Keras's own layers or, `fast` and for training only, of ones with the same weights and answers.

        In the plain model, each of `layers` names a layer's raw output and, with `_out`, what it hands on.
        """
        import keras
        from keras import layers

        from resectionprep.tle.classifier_layers import FirstBlock, FoldedConv2D, Standardise

        image = keras.Input((*self.shape, 1))
        x, blocks = Standardise(name="standardise")(image), []
        for name, filters, kernel, stride in zip(self.layers, self.filters, self.kernels, (1, 2, 1), strict=False):
            if fast and name == "conv1":
                x = FirstBlock(filters, kernel, _MOMENTUM, _EPSILON)(x)
            else:
                convolution = FoldedConv2D if fast and kernel > _SMALL_KERNEL else layers.Conv2D
                x = convolution(filters, kernel, stride, "same", use_bias=False, name=name)(x)
                x = layers.ReLU()(layers.BatchNormalization(momentum=_MOMENTUM, epsilon=_EPSILON)(x))
                x = x if name == "conv3" else layers.MaxPooling2D()(x)
            blocks.append(x := layers.Identity(name=f"{name}_out")(x))
        if self.dag:
            skip = layers.Conv2D(self.filters[-1], 1)(layers.AveragePooling2D(4)(blocks[0]))
            x = layers.Identity(name="addition_out")(layers.Add(name="addition")([x, skip]))
        return keras.Model(image, layers.Dense(1, kernel_initializer="zeros", name="logit")(layers.Flatten()(x)))
