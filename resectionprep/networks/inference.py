"""Running a network. TensorFlow is imported on first use, and each network is built once in a process."""

from collections.abc import Callable
from functools import cache

import numpy as np

from resectionprep.networks.folder import Network


@cache
def _compiled(network: Network) -> Callable:
    import keras

    model = network.build()
    if keras.backend.backend() != "tensorflow":
        return model
    import tensorflow as tf

    return tf.function(model, input_signature=[tf.TensorSpec(model.input_shape)], autograph=False)


def logits(network: Network, batch: np.ndarray) -> np.ndarray:
    """Run `batch` (n, *space, channels) through the network; any size of `space` will do."""
    import keras

    space = batch.shape[1:-1]
    padding = [(0, 0), *((0, -n % network.architecture.multiple) for n in space), (0, 0)]
    result = _compiled(network)(np.pad(batch.astype(np.float32, copy=False), padding))
    return keras.ops.convert_to_numpy(keras.ops.cast(result, "float32"))[(slice(None), *map(slice, space))]
