"""How a model is to be trained."""

from dataclasses import dataclass
from pathlib import Path

COMPACT, EFFICIENTNET = "compact", "efficientnet"
DOWNLOAD, NO_IMAGENET = "download", "none"


@dataclass(frozen=True)
class Method:
    """With the data, this decides a model.

    `start` is the model to fine-tune, `simulated` the share of simulated cases, and `imagenet` a file, `DOWNLOAD` or
    `NO_IMAGENET`. Without `steps_per_epoch`, an epoch goes once through the data.
    """

    architecture: str
    epochs: int
    learning_rate: float
    start: Path | None = None
    imagenet: Path | str | None = None
    steps_per_epoch: int | None = None
    batch_size: int | None = None
    simulated: float = 0.0
    random_seed: int = 1


def defaults(architecture: str, tuning: bool) -> dict:
    if architecture == EFFICIENTNET:
        return {"epochs": 50, "learning_rate": 1e-4, "batch_size": 16, "simulated": 0.0}
    if tuning:  # Without simulated operations to rehearse, it would forget whatever the centre's cases lack.
        return {"epochs": 100, "learning_rate": 5e-4, "simulated": 0.5}
    return {"epochs": 200, "learning_rate": 2e-3, "simulated": 0.0}
