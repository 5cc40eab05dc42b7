"""What a study searches, and how often it is repeated."""

from dataclasses import dataclass, replace
from itertools import product

from resectionprep.tle.classifier import Classifier

WHOLE_MAP = "whole-map"
MAPS = ("smoothed", "unsmoothed")
READER_PLANES_MM = tuple(range(-41, 5, 5))
PLANES_MM = range(-100, 71)  # Those that cut the brain.
SIDE_MM = 160
PIXELS_MM = (1, 2, 4)
BATCH, NEIGHBOURS, TEST_SHARE = 16, 5, 0.2


@dataclass(frozen=True)
class Setting:
    """One candidate of the search. `plane_mm` is the template's y. Training ends early once its loss is `stop_loss`."""

    plane_mm: int
    learning_rate: float
    epochs: int
    network: Classifier
    stop_loss: float = 0.0


@dataclass(frozen=True)
class Protocol:
    """The first of `maps` is the study's own: it gets the null, the sites, the activation maps and the model."""

    architecture: str
    learning_rates: tuple[float, ...] = ()
    filters: tuple[tuple[int, ...], ...] = ()
    kernels: tuple[tuple[int, ...], ...] = ()
    epochs: tuple[int, ...] = (160,)
    stop_loss: float = 0.1
    planes: tuple[int, ...] = READER_PLANES_MM
    pixel_mm: int = 1
    maps: tuple[str, ...] = MAPS
    folds: int = 10
    repeats: int = 100
    permutations: int = 100
    random_seed: int = 1

    @property
    def whole_map(self) -> bool:
        return self.architecture == WHOLE_MAP

    @property
    def settings(self) -> list[Setting]:
        """What is searched for a network. The whole-map model has none."""
        shape, dag = (SIDE_MM // self.pixel_mm,) * 2, self.architecture == "dag-cnn"
        networks = [Classifier(shape, *sizes, dag) for sizes in product(self.filters, self.kernels)]
        return [
            Setting(*each, self.stop_loss) for each in product(self.planes, self.learning_rates, self.epochs, networks)
        ]

    @property
    def fits_per_round(self) -> int:
        """A search among one setting needs no folds."""
        return len(self.settings) * self.folds * (len(self.settings) > 1) + 1


# The networks have their published optima. Each is searched against the other's learning rate.
PRESETS = {
    WHOLE_MAP: Protocol(WHOLE_MAP, epochs=(), planes=(), maps=("unsmoothed",)),
    "cnn": Protocol("cnn", (6e-4, 4e-4), ((40, 10, 15),), ((20, 10, 20),)),
    "dag-cnn": Protocol("dag-cnn", (4e-4, 6e-4), ((10, 40, 20),), ((30, 15, 15),)),
}


def quick(protocol: Protocol) -> Protocol:
    """Fewer rounds; and for a network, a small one on planes through the head and the body of the hippocampus."""
    protocol = replace(protocol, repeats=10, permutations=20)
    if protocol.whole_map:
        return protocol
    network = replace(protocol, learning_rates=(0.01,), filters=((8, 8, 8),), kernels=((3, 3, 3),), epochs=(10,))
    return replace(network, stop_loss=0, planes=(-26, -16), pixel_mm=4, folds=3)
