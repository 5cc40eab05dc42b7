"""Running a network. TensorFlow is imported on first use, and each network is built once in a process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np

from resectionprep.networks.folder import Network
from resectionprep.system.resources import processor_has


@contextmanager
def precision(bfloat16: bool) -> Iterator[None]:
    """Layers that are built in this block compute in bfloat16, or else in float32."""
    import keras

    keras.config.set_dtype_policy("mixed_bfloat16" if bfloat16 else "float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy("float32")


def prefers_bfloat16() -> bool:
    """Whether bfloat16 is the faster choice here: on a processor that has it, unless a GPU does the work."""
    import keras

    if os.environ.get("RESECTIONPREP_FLOAT32") or keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return processor_has("avx512_bf16") and not tf.config.list_physical_devices("GPU")


@lru_cache(maxsize=8)
def _compiled(network: Network, exact: bool) -> Callable:
    import keras

    with precision(prefers_bfloat16() and not exact):
        model = network.build()
    if keras.backend.backend() != "tensorflow":
        return model
    import tensorflow as tf

    return tf.function(model, input_signature=[tf.TensorSpec(model.input_shape)], autograph=False)


def raw_logits(network: Network, batch: np.ndarray, exact: bool = False) -> np.ndarray:
    """Run `batch` (n, *space, channels) through a U-Net; any size of `space` will do.

    Unless it is `exact`, the answer may be in bfloat16, with two or three digits. It is not copied, and is read-only.
    """
    import keras

    space = batch.shape[1:-1]
    padding = [(0, 0), *((0, -n % network.architecture.multiple) for n in space), (0, 0)]
    batch = batch.astype(np.float32, copy=False)
    # Zeros would be mid-grey, and for an outliner a find along the whole edge.
    result = _compiled(network, exact)(np.pad(batch, padding, "edge") if np.any(padding) else batch)
    array = np.asarray(result) if keras.backend.backend() == "tensorflow" else keras.ops.convert_to_numpy(result)
    return array[(slice(None), *map(slice, space))]


def logits(network: Network, batch: np.ndarray, exact: bool = False) -> np.ndarray:
    """`raw_logits` as float32."""
    return raw_logits(network, batch, exact).astype(np.float32)
