"""How long a study will take, from a little of its work timed on this machine."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from resectionprep.system.resources import threads
from resectionprep.tle import outcome
from resectionprep.tle.cohort import Cohort
from resectionprep.tle.cubes import CUBES
from resectionprep.tle.fitting import fit
from resectionprep.tle.places import template_places
from resectionprep.tle.protocol import BATCH, Protocol, Setting
from resectionprep.tle.rounds import Round

_USUAL_EPOCHS = 10  # After which the published networks reach their `stop_loss`.
_NODE_S = 0.5  # What Nipype, and testing the fit, add to each.


def _seconds(work: Callable[[], object]) -> float:
    """Of a second run, when nothing is left to load."""
    work()
    began = time.monotonic()
    work()
    return time.monotonic() - began


def _step_seconds(setting: Setting) -> float:
    planes = np.random.default_rng(0).random((BATCH, *setting.network.shape), np.float32)
    once = replace(setting, epochs=2, learning_rate=1e-6, stop_loss=0)
    return _seconds(partial(fit, planes, np.arange(BATCH) % 2, once, 0)) / once.epochs


def expected_seconds(cohort: Cohort, protocol: Protocol, rounds: list[Round]) -> tuple[float, float]:
    """The usual time for all the `rounds`, and the time if no fit stops early."""
    reading = _seconds(partial(cohort.read, cohort.members[0], protocol)) * len(cohort.members) / threads()
    if protocol.whole_map:
        cubes = np.random.default_rng(0).random((len(cohort.members), *CUBES.shape), np.float32)
        own = _seconds(partial(outcome.conclude_whole, template_places().measure(cubes), rounds[0]))
        baseline = _seconds(partial(outcome.linear, cubes, rounds[0]))
        return (reading + own * len(rounds) + baseline * protocol.repeats,) * 2
    step_s = {network: _step_seconds(one) for network, one in {s.network: s for s in protocol.settings}.items()}
    steps = np.mean([max(2 * np.bincount(part.labels_of(part.train)).max() // BATCH, 1) for part in rounds])
    fits = len(rounds) * protocol.fits_per_round

    def total(most_epochs: float) -> float:
        fit_s = np.mean([steps * min(one.epochs, most_epochs) * step_s[one.network] for one in protocol.settings])
        return float(reading + fits * (fit_s + _NODE_S))

    return total(_USUAL_EPOCHS if protocol.stop_loss else np.inf), total(np.inf)
