"""Training one network, and asking it. Graphs are traced once in a process, and then given new weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from resectionprep.errors import UsageError
from resectionprep.tle.classifier import Classifier
from resectionprep.tle.protocol import BATCH, NEIGHBOURS, Setting

if TYPE_CHECKING:
    import keras

Weights = list[np.ndarray]
_LEAST_SPREAD = 0.02  # Of grey matter, where a pure voxel has 1: keeps noise in the white matter small.


def oversample(features: np.ndarray, labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The subjects, followed by as many synthetic ones as balance the classes."""
    from imblearn.over_sampling import SMOTE

    smote = SMOTE(k_neighbors=NEIGHBOURS, random_state=seed)
    rows, labels = smote.fit_resample(features.reshape(len(features), -1), labels)
    return rows.reshape(-1, *features.shape[1:]), labels


@lru_cache(maxsize=4)
def _trainer(network: Classifier, fast: bool) -> tuple[keras.Model, keras.Optimizer, Callable, Weights]:
    import keras
    import tensorflow as tf

    model, optimizer = network.build(fast), keras.optimizers.SGD(momentum=0.9)
    optimizer.build(model.trainable_variables)

    def step(planes: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, model(planes, training=True)[:, 0]))
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return loss

    return model, optimizer, tf.function(step, autograph=False), model.get_weights()


def fit(planes: np.ndarray, labels: np.ndarray, setting: Setting, seed: int, fast: bool = True) -> Weights:
    """Train on `planes` (n, x, z). The network sees each pixel as a z-score against the negative class."""
    model, optimizer, step, blank = _trainer(setting.network, fast)
    rng = np.random.default_rng(seed)

    def glorot(shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(-1, 1, shape) * np.sqrt(6 / (shape[0] * shape[1] * (shape[2] + shape[3])))

    reference = planes[labels == 0, ..., None]
    scale = [reference.mean(0), np.hypot(reference.std(0, ddof=1), _LEAST_SPREAD)]
    model.set_weights(scale + [glorot(array.shape) if array.ndim == 4 else array for array in blank[2:]])
    for variable in optimizer.variables:
        variable.assign(np.zeros(variable.shape, variable.dtype))
    optimizer.learning_rate = setting.learning_rate

    planes, labels = oversample(planes, labels, seed)
    size = min(BATCH, len(planes))
    for _ in range(setting.epochs):
        batches = rng.permutation(len(planes))[: len(planes) // size * size].reshape(-1, size)
        losses = [step(planes[batch, ..., None], labels[batch].astype(np.float32)) for batch in batches]
        if np.mean(losses) < setting.stop_loss:
            break
    weights = model.get_weights()
    if not all(np.isfinite(array).all() for array in weights):
        raise UsageError(f"Training diverged at a learning rate of {setting.learning_rate:g}: give a smaller one.")
    return weights


@lru_cache(maxsize=4)
def _viewer(network: Classifier) -> tuple[keras.Model, Callable, Callable]:
    import keras
    import tensorflow as tf

    model = network.build()
    raw, passed = ([model.get_layer(name + end).output for name in network.layers] for end in ("", "_out"))
    opened = keras.Model(model.input, (model.output, raw, passed))

    def inside(planes: Any) -> tuple:
        with tf.GradientTape() as tape:
            tape.watch(planes)
            logits, raw, passed = opened(planes)
        return raw, passed, tape.gradient(logits, passed)

    options = {"input_signature": [tf.TensorSpec(model.input_shape)], "autograph": False}
    return model, tf.function(model, **options), tf.function(inside, **options)


@dataclass(frozen=True, eq=False)
class Trained:
    network: Classifier
    weights: Weights

    def model(self) -> keras.Model:
        """One model serves all that share a network, so it holds these weights only until the next call."""
        model = _viewer(self.network)[0]
        model.set_weights(self.weights)
        return model

    def probabilities(self, planes: np.ndarray) -> np.ndarray:
        self.model()
        batches = np.array_split(planes[..., None], -(-len(planes) // BATCH))
        return expit(np.concatenate([_viewer(self.network)[1](batch)[:, 0] for batch in batches]).astype(float))

    def maps(self, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The activation and the evidence, each (n, layers, x, z).

        Activation is the paper's: the channel with the largest absolute sum, scaled to 1, whatever it means.
        Evidence is a layer's change from that of the mean negative subject, times the logit's gradient. It is
        positive where a place speaks for the positive class, and in the last layer sums to the change in the logit.
        """
        self.model()
        inside, side = _viewer(self.network)[2], self.network.shape[0]
        _, usual, _ = inside(self.weights[0][None])
        activation, evidence = np.zeros((2, len(planes), len(self.network.layers), side, side), np.float32)

        def enlarged(image: np.ndarray) -> np.ndarray:
            return image.repeat(side // len(image), 0).repeat(side // len(image), 1)

        for subject, plane in enumerate(planes):
            for layer, arrays in enumerate(zip(*inside(plane[None, ..., None]), usual, strict=True)):
                raw, passed, gradient, baseline = (np.asarray(array)[0] for array in arrays)
                strongest = np.abs(raw[..., np.abs(raw).sum((0, 1)).argmax()])
                activation[subject, layer] = enlarged(strongest / max(strongest.max(), 1e-12))
                evidence[subject, layer] = (
                    enlarged(((passed - baseline) * gradient).sum(-1)) * (len(passed) / side) ** 2
                )
        return activation, evidence
