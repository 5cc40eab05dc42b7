"""Running a network, in float32. Each is built once in a process, and only the paper's need TensorFlow."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from resectionprep.networks.folder import Network
from resectionprep.networks.unet import UNet

type Function = Callable[[np.ndarray], np.ndarray]


@lru_cache(maxsize=8)
def _compiled(network: Network) -> tuple[Function, Function]:
    """All but the last layer of a network, and that layer."""
    if not isinstance(network.architecture, UNet):
        return network.build().predict_on_batch, np.array
    from resectionprep.networks.runtime import compile_features

    *weights, kernel, bias = network.arrays()

    def last_layer(x: np.ndarray) -> np.ndarray:
        result = x.reshape(-1, x.shape[-1]) @ kernel.reshape(-1, len(bias))
        result += bias
        return result.reshape(*x.shape[:-1], len(bias))

    return compile_features(network.architecture, weights), last_layer


def features(network: Network, batch: np.ndarray) -> np.ndarray:
    """`logits` without the `head`, for a network whose whole answer would take too much memory."""
    space = batch.shape[1:-1]
    padding = [(0, 0), *((0, -n % network.architecture.multiple) for n in space), (0, 0)]
    # Zeros would be mid-grey, and for an outliner a find along the whole edge.
    batch = np.ascontiguousarray(np.pad(batch, padding, "edge") if np.any(padding) else batch, np.float32)
    return _compiled(network)[0](batch)[(slice(None), *map(slice, space))]


def head(network: Network, part: np.ndarray) -> np.ndarray:
    """The logits of any `part` of a network's `features`."""
    return _compiled(network)[1](part)


def logits(network: Network, batch: np.ndarray) -> np.ndarray:
    """Run `batch` (n, *space, channels) through a U-Net; any size of `space` will do."""
    return head(network, features(network, batch))
