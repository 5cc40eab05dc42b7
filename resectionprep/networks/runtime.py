"""A trained U-Net as a graph of OpenVINO, which convolves as TensorFlow does but loads in a fraction of its time."""

import sys
from collections.abc import Callable
from itertools import batched
from threading import Lock
from typing import Any

import numpy as np

from resectionprep.networks.unet import UNet
from resectionprep.system.resources import threads

# OpenVINO's model converter reports its own import to Intel. The runtime reports nothing, and works without it.
_CONVERTER = "openvino.tools.ovc"
if hidden := _CONVERTER not in sys.modules:
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
import openvino as ov  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

if hidden:
    del sys.modules[_CONVERTER]

Node = Any


class _TrainedLayers:
    """The `unet.Layers`, with channels first. Each call takes the next kernel and bias of `weights`."""

    def __init__(self, weights: list[np.ndarray], dimensions: int):
        self.weights, self.dimensions = batched(weights, 2, strict=True), dimensions

    def linear(self, x: Node, stride: int = 1, padding: int = 0) -> Node:
        (kernel, bias), n = next(self.weights), self.dimensions
        kernel = np.ascontiguousarray(kernel.transpose(n + 1, n, *range(n)))
        x = ops.convolution(x, kernel, [stride] * n, [padding] * n, [padding] * n, [1] * n)
        return ops.add(x, bias.reshape(1, -1, *[1] * n))

    def convolve(self, x: Node, width: int) -> Node:
        return ops.relu(self.linear(x, padding=1))

    def halve(self, x: Node, width: int) -> Node:
        return ops.relu(self.linear(x, stride=2))

    def rise(self, x: Node, skip: Node) -> Node:
        twice, space = np.full(self.dimensions, 2, np.float32), np.arange(2, 2 + self.dimensions)
        return ops.add(ops.interpolate(self.linear(x), twice, "nearest", "scales", axes=space), skip)


def compile_features(shape: UNet, weights: list[np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """`shape.features` of a batch (n, *space, channels) of any size, on the job's cores."""
    n = shape.dimensions
    batch = ops.parameter([*[-1] * (n + 1), shape.inputs], np.float32)
    x = shape.features(ops.transpose(batch, [0, n + 1, *range(1, n + 1)]), _TrainedLayers(weights, n))
    model = ov.Model([ops.transpose(x, [0, *range(2, n + 2), 1])], [batch])
    settings = {"INFERENCE_NUM_THREADS": threads(), "ENABLE_CPU_PINNING": False, "ENABLE_HYPER_THREADING": True}
    compiled = ov.Core().compile_model(model, "CPU", settings | {"INFERENCE_PRECISION_HINT": "f32"})
    lock = Lock()

    def run(x: np.ndarray) -> np.ndarray:
        with lock:
            answer = compiled.create_infer_request().infer(x, share_inputs=True, share_outputs=True)[0]
            compiled.release_memory()  # Or each network would keep up to 500 MB.
        return answer

    return run
