"""The training loop that every network goes through."""

import logging
import os
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from resectionprep.errors import BadDataError, UsageError
from resectionprep.networks.folder import Architecture, Network, normalisations, save_network
from resectionprep.system.files import atomic
from resectionprep.system.resources import processor_has

log = logging.getLogger(__name__)

Tensor = Any
Batch = tuple[np.ndarray, np.ndarray]
Loss = Callable[[Tensor, Tensor], Tensor]
_REPORT_EVERY, _REPORT_SECONDS = 100, 60


@dataclass(frozen=True)
class Schedule:
    """The rate warms up, holds, and falls to zero over the last share `decay` of the steps."""

    steps: int
    rate: float = 2e-3
    decay: float = 0.5
    seed: int = 0
    bfloat16: bool = False

    def rate_at(self, step: int) -> float:
        return self.rate * min((step + 1) / 60, 1, (self.steps - step) / (self.decay * self.steps))

    @staticmethod
    def optimizer() -> keras.Optimizer:
        return ConvolutionMuon(momentum=0.9, weight_decay=0.05, global_clipnorm=2.0, ns_steps=4)


@dataclass(frozen=True)
class SteadyAdam(Schedule):
    """Adam at one rate throughout."""

    decay: float = 0.0

    def rate_at(self, step: int) -> float:
        return self.rate

    @staticmethod
    def optimizer() -> keras.Optimizer:
        return keras.optimizers.Adam()


@dataclass(frozen=True)
class Validation:
    """After `every` steps the model is scored, and the weights with the highest score are the ones kept."""

    every: int
    score: Callable[[keras.Model], float]


class ConvolutionMuon(keras.optimizers.Muon):
    """Muon with each kernel seen as one matrix. Keras's own hands convolutions to Adam."""

    def _should_use_adamw(self, variable: keras.Variable) -> bool:
        return len(variable.shape) < 2 or variable.shape[0] == 1

    def _muon_update_step(self, gradient: Tensor, variable: keras.Variable, lr: Tensor, m: Tensor) -> None:
        self.assign(m, self.momentum * m + gradient)
        matrix = ops.reshape(gradient + self.momentum * m, (-1, variable.shape[-1]))
        update = self.lr_adjust(lr * self.zeropower_via_newtonschulz5(matrix, self.ns_steps))
        self.assign_sub(variable, ops.reshape(update, variable.shape))


def prefers_bfloat16() -> bool:
    """Whether bfloat16 is the faster choice here: on a processor that has it, unless a GPU does the work."""
    if os.environ.get("RESECTIONPREP_FLOAT32") or keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return processor_has("avx512_bf16") and not tf.config.list_physical_devices("GPU")


@lru_cache(maxsize=2)
def _trainer(
    architecture: Architecture, loss: Loss, optimizer: Callable[[], keras.Optimizer], bfloat16: bool, *_fixed: bytes
) -> keras.Model:
    """Tracing a training step takes up to half a minute, so networks of one shape take turns in one model.

    A trace holds the weights of Normalization layers as constants: those must be alike too, and come as `_fixed`.
    """
    keras.config.set_dtype_policy("mixed_bfloat16" if bfloat16 else "float32")
    try:
        model = architecture.build()
    finally:
        keras.config.set_dtype_policy("float32")
    model.compile(optimizer(), loss, jit_compile=False)
    model.optimizer.build(model.trainable_variables)
    return model


def _assign(model: keras.Model, values: Iterable) -> None:
    for variable, value in zip([*model.variables, *model.optimizer.variables], values, strict=True):
        variable.assign(value)
    for layer in normalisations(model):
        layer.finalize_state()


class _Progress:
    """The validation scores so far and the best epoch's weights, which a checkpoint holds after the model's state."""

    def __init__(self, model: keras.Model, checkpoint: Path):
        self.model, self.checkpoint = model, checkpoint
        self.state = [*model.variables, *model.optimizer.variables]
        self.scores: list[float] = []
        self.best: list[np.ndarray] = []
        if checkpoint.exists():
            try:
                with np.load(checkpoint) as file:
                    arrays = list(file.values())
                _assign(model, arrays[: len(self.state)])
                scores, *self.best = arrays[len(self.state) :]
            except (ValueError, EOFError, zipfile.BadZipFile) as error:
                raise BadDataError(f"{checkpoint} is damaged. Delete it to start this network again.") from error
            self.scores = scores.tolist()

    def add(self, score: float) -> None:
        if score >= max(self.scores, default=score):
            self.best = self.model.get_weights()
        self.scores.append(score)

    def save(self) -> None:
        with atomic(self.checkpoint) as partial:
            np.savez(partial, *(variable.numpy() for variable in self.state), self.scores, *self.best)


def fit(
    name: str,
    start: Architecture | Network,
    loss: Loss,
    batches: Callable[[np.random.Generator], Iterator[Batch]],
    schedule: Schedule,
    folder: Path,
    initialise: Callable[[keras.Model], None] | None = None,
    validation: Validation | None = None,
) -> None:
    """Train a new architecture or a trained network, and save it in the model folder as `name`.

    A checkpoint is kept in the folder meanwhile; a run that finds one goes on from it.
    """
    keras.utils.set_random_seed(schedule.seed)
    fresh, architecture = start.build(), start.architecture if isinstance(start, Network) else start
    if initialise:
        initialise(fresh)
    fixed = (array.tobytes() for layer in normalisations(fresh) for array in layer.get_weights())
    model = _trainer(architecture, loss, schedule.optimizer, schedule.bfloat16, *fixed)
    _assign(model, [*fresh.variables, *(ops.zeros(part.shape, part.dtype) for part in model.optimizer.variables)])

    progress = _Progress(model, folder / f"{name}.checkpoint.npz")
    if first := int(model.optimizer.iterations.numpy()):
        log.info("%s: going on from step %d", name, first)
    source = batches(np.random.default_rng([schedule.seed, first]))
    losses, times = [], [time.monotonic()]
    for done in range(first + 1, schedule.steps + 1):
        model.optimizer.learning_rate = schedule.rate_at(done - 1)
        model.reset_metrics()
        losses.append(float(model.train_on_batch(*next(source))))
        times.append(time.monotonic())
        if not np.isfinite(losses[-1]):
            raise UsageError(f"Training of {name} diverged at step {done}: its learning rate is too high.")
        if validation and done % validation.every == 0:
            progress.add(validation.score(model))
            log.info("%s epoch %d: validation Dice %.3f", name, len(progress.scores), progress.scores[-1])
        if done % _REPORT_EVERY == 0 or times[-1] - times[0] > _REPORT_SECONDS or done == schedule.steps:
            pace = (times[-1] - times[1]) / (len(losses) - 1) if len(losses) > 1 else times[1] - times[0]
            left = timedelta(seconds=round(pace * (schedule.steps - done)))
            progress.save()
            log.info(
                "%s %d/%d: loss %.4f, %.2f s a step, %s left", name, done, schedule.steps, np.mean(losses), pace, left
            )
            losses, times = [], [time.monotonic()]

    record = asdict(schedule)
    if progress.best:
        model.set_weights(progress.best)
        kept = len(progress.scores) - int(np.argmax(progress.scores[::-1]))
        record |= {"validation_dice": [round(score, 4) for score in progress.scores], "kept_epoch": kept}
    save_network(folder, name, architecture, model, [*(start.training if isinstance(start, Network) else ()), record])
    progress.checkpoint.unlink(missing_ok=True)
