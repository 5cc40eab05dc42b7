"""The classifier's own layers. The convolutions train large kernels faster than Keras's, to the same weights."""

from typing import Any

import numpy as np
from keras import layers, ops

_ROWS, _COLUMNS = 40, 4  # Of output, in each tile of `FirstBlock`.


def _same_padding(size: int, kernel: int, stride: int = 1) -> tuple[int, int]:
    total = max((-(-size // stride) - 1) * stride + kernel - size, 0)
    return total // 2, total - total // 2


def _shifts(kernel: int, copies: int, stride: int, width: int) -> np.ndarray:
    """(width, copies, kernel): 1 where a tap of a kernel's copy lands, if each copy lies `stride` further on."""
    return np.stack([np.eye(width, kernel, -stride * copy, np.float32) for copy in range(copies)], axis=1)


class Standardise(layers.Layer):
    """Each pixel less its `mean`, over its `spread`. Unlike in `Normalization`, a traced graph sees new values."""

    def build(self, shape: tuple) -> None:
        self.mean, self.spread = (
            self.add_weight(shape=shape[1:], initializer=start, trainable=False) for start in ("zeros", "ones")
        )

    def call(self, images: Any) -> Any:
        return (images - self.mean) / self.spread


class FoldedConv2D(layers.Conv2D):
    """Computes each 2×2 block of outputs as one pixel of four times the channels, from blocks of inputs.

    The processor's convolutions are made for small kernels and many channels. Padding is "same".
    """

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        size, stride, (_, height, width, channels) = self.kernel_size[0], self.strides[0], inputs.shape
        block = 2 * stride
        taps, rows, columns = (-(-n // block) for n in (size + stride, height, width))
        before = [_same_padding(n, size, stride)[0] for n in (height, width)]
        tall, wide = rows + taps - 1, columns + taps - 1
        after = tall * block - height - before[0], wide * block - width - before[1]
        x = ops.pad(inputs, [(0, 0), *zip(before, after, strict=True), (0, 0)])
        x = ops.reshape(x, (-1, tall, block, wide, block * channels))
        x = ops.reshape(ops.transpose(x, (0, 1, 3, 2, 4)), (-1, tall, wide, block * block * channels))

        spare = taps * block - size
        copies = [
            ops.pad(kernel, [(i, spare - i), (j, spare - j), (0, 0), (0, 0)]) for i in (0, stride) for j in (0, stride)
        ]
        folded = ops.reshape(ops.concatenate(copies, -1), (taps, block, taps, block * channels, -1))
        folded = ops.reshape(ops.transpose(folded, (0, 2, 1, 3, 4)), (taps, taps, block * block * channels, -1))

        y = ops.reshape(ops.conv(x, folded), (-1, rows, columns, 2, 2 * self.filters))
        y = ops.reshape(ops.transpose(y, (0, 1, 3, 2, 4)), (-1, 2 * rows, 2 * columns, self.filters))
        return y[:, : -(-height // stride), : -(-width // stride)]


class FirstBlock(layers.Layer):
    """Convolution of one channel, batch normalisation, ReLU and 2×2 max pooling, for training.

    The convolution is a product of spectra down the rows of each tile, so a kernel's height costs nothing. Pooling
    comes next, and leaves a quarter of the values to normalise: a rising function does not move a maximum, and the
    filters whose scale is negative are turned over first.
    """

    def __init__(self, filters: int, kernel: int, momentum: float, epsilon: float):
        super().__init__()
        self.momentum, self.epsilon = momentum, epsilon
        self.kernel = self.add_weight(shape=(kernel, kernel, 1, filters))
        self.gamma, self.beta = (self.add_weight(shape=(filters,), initializer=start) for start in ("ones", "zeros"))
        self.mean, self.variance = (
            self.add_weight(shape=(filters,), initializer=start, trainable=False) for start in ("zeros", "ones")
        )

    def compute_output_shape(self, shape: tuple) -> tuple:
        return shape[0], shape[1] // 2, shape[2] // 2, self.kernel.shape[-1]

    def _convolve(self, images: Any, kernel: Any, rows: int) -> Any:
        """(rows of a tile, images × tiles down × columns, filters)."""
        size, _, filters = kernel.shape
        _, height, width = images.shape
        tall, wide = (rows + size - 1) | 1, _COLUMNS + size - 1
        x = ops.pad(images, [(0, 0), np.add(_same_padding(height, size), (0, 1)), _same_padding(width, size)])
        x = ops.take(x, np.arange(tall)[:, None] + np.arange(0, height, rows), axis=1)
        spectrum = np.fft.rfft(np.eye(tall), axis=0)
        parts = np.stack([spectrum.real, spectrum.imag], 1).astype(np.float32)  # Frequency, part, row.
        x = ops.einsum("fpr,nrtw->fntwp", parts, x)
        x = ops.take(x, np.arange(0, width, _COLUMNS)[:, None] + np.arange(wide), axis=3)
        x = ops.reshape(x, (len(parts), 1, -1, 2 * wide))

        real, imaginary = parts[:, 0, :size], parts[:, 1, :size]
        conjugate = np.array([[real, imaginary], [-imaginary, real]])  # Part out, part in, frequency, row.
        k = ops.einsum("wsb,abc->awsc", _shifts(size, _COLUMNS, 1, wide), kernel)
        k = ops.reshape(ops.einsum("qpfa,awsc->fqwpsc", conjugate, k), (len(parts), 2, 2 * wide, _COLUMNS * filters))

        weights = np.where(np.arange(len(parts)), 2, 1)[:, None, None] / tall
        inverse = (weights * parts[..., :rows]).reshape(-1, rows).T.astype(np.float32)
        y = ops.matmul(inverse, ops.reshape(ops.matmul(x, k), (2 * len(parts), -1)))
        return ops.reshape(y, (rows, -1, filters))

    def call(self, images: Any) -> Any:
        _, height, width, _ = images.shape
        rows = max(n for n in range(2, _ROWS + 1, 2) if height % n == 0)
        sign = ops.stop_gradient(ops.where(self.gamma < 0, -1.0, 1.0))
        y = self._convolve(images[..., 0], self.kernel[:, :, 0] * sign, rows)
        mean = ops.mean(y, (0, 1))
        variance = ops.mean(y * y, (0, 1)) - mean * mean
        for kept, seen in ((self.mean, mean * sign), (self.variance, variance)):
            kept.assign(kept * self.momentum + seen * (1 - self.momentum))
        y = ops.reshape(ops.max_pool(y[None], 2), (rows // 2, -1, width // 2 * y.shape[-1]))
        y = ops.reshape(ops.transpose(y, (1, 0, 2)), (-1, *self.compute_output_shape(images.shape)[1:]))
        scale = self.gamma * sign * ops.rsqrt(variance + self.epsilon)
        return ops.relu(y * scale + (self.beta - mean * scale))
