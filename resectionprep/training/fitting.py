"""The training loop that every shipped network goes through."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from resectionprep.files import atomic
from resectionprep.networks.folder import Network, save_network
from resectionprep.networks.unet import UNet

log = logging.getLogger(__name__)

Tensor = Any
Batch = tuple[np.ndarray, np.ndarray]
_REPORT_EVERY = 100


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


class ConvolutionMuon(keras.optimizers.Muon):
    """Muon with each kernel seen as one matrix. Keras's own hands convolutions to Adam."""

    def _should_use_adamw(self, variable: keras.Variable) -> bool:
        return len(variable.shape) < 2 or variable.shape[0] == 1

    def _muon_update_step(self, gradient: Tensor, variable: keras.Variable, lr: Tensor, m: Tensor) -> None:
        self.assign(m, self.momentum * m + gradient)
        matrix = ops.reshape(gradient + self.momentum * m, (-1, variable.shape[-1]))
        update = self.lr_adjust(lr * self.zeropower_via_newtonschulz5(matrix, self.ns_steps))
        self.assign_sub(variable, ops.reshape(update, variable.shape))


def fit(
    name: str,
    start: UNet | Network,
    loss: Callable[[Tensor, Tensor], Tensor],
    batches: Callable[[np.random.Generator], Iterator[Batch]],
    schedule: Schedule,
    folder: Path,
) -> None:
    """Train a new architecture or a trained network, and save it in the model folder as `name`.

    A checkpoint is kept in the folder meanwhile; a run that finds one goes on from it.
    """
    keras.utils.set_random_seed(schedule.seed)
    keras.config.set_dtype_policy("mixed_bfloat16" if schedule.bfloat16 else "float32")
    model = start.build()
    keras.config.set_dtype_policy("float32")
    optimizer = ConvolutionMuon(schedule.rate, momentum=0.9, weight_decay=0.05, global_clipnorm=2.0, ns_steps=4)
    model.compile(optimizer, loss, jit_compile=False)
    optimizer.build(model.trainable_variables)
    state = [*model.variables, *optimizer.variables]

    checkpoint = folder / f"{name}.checkpoint.npz"
    if checkpoint.exists():
        with np.load(checkpoint) as arrays:
            for variable, array in zip(state, arrays.values(), strict=True):
                variable.assign(array)
    first = int(optimizer.iterations.numpy())
    source = batches(np.random.default_rng([schedule.seed, first]))
    losses, began = [], time.monotonic()
    for step in range(first, schedule.steps):
        optimizer.learning_rate = schedule.rate_at(step)
        model.reset_metrics()
        losses.append(float(model.train_on_batch(*next(source))))
        if not np.isfinite(losses[-1]):
            raise FloatingPointError(f"Training of {name} diverged at step {step}.")
        if (step + 1) % _REPORT_EVERY == 0:
            pace = (time.monotonic() - began) / len(losses)
            log.info("%s %d/%d: loss %.4f, %.2f s a step", name, step + 1, schedule.steps, np.mean(losses), pace)
            with atomic(checkpoint) as partial:
                np.savez(partial, *(variable.numpy() for variable in state))
            losses, began = [], time.monotonic()

    earlier = start.training if isinstance(start, Network) else ()
    architecture = start.architecture if isinstance(start, Network) else start
    save_network(folder, name, architecture, model, [*earlier, asdict(schedule)])
    checkpoint.unlink(missing_ok=True)
