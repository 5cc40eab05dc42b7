"""A tuned model beside the one that it started from, on cases that it was not trained on."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep import qc
from resectionprep.cavity import components, networks
from resectionprep.imaging.masks import dice
from resectionprep.imaging.template import FINE
from resectionprep.imaging.volume import Volume
from resectionprep.networks.folder import Network, read_manifest
from resectionprep.training.centre.cases import Case, head_of
from resectionprep.training.examples import Example
from resectionprep.training.simulation.operations import TEMPLATE_ML_PER_ML, plan
from resectionprep.training.simulation.patient import simulate
from resectionprep.training.simulation.scanner import Scanner

log = logging.getLogger(__name__)

YOURS, USUAL = "your held-out scans", "simulated cavities of plain fluid"
_OPERATIONS = ("temporal_lobectomy", "amygdalohippocampectomy", "lobectomy")
_WORSE = 0.01  # In mean Dice.


def segment(
    model: dict[str, Network], postop: Volume, preop: Volume | None, alone: Volume, defect: Volume | None
) -> tuple[np.ndarray, dict[str, float]]:
    """The mask on `FINE` and its QC measures. `alone` and `defect` are the finder's answers without the pre-op scan."""
    found = networks.find_in_pair(postop, preop, alone, *networks.finders(model)) if preop else alone
    views = [networks.outline(s, v, model[v]) for v, s in networks.export_slices(postop, preop, found).items()]
    kept = components.filter_components(networks.vote(*views), found, 1 / TEMPLATE_ML_PER_ML, False, bool(preop), views)
    first_look = (alone, None) if preop else (None, defect)
    return kept.data > 0.5, qc.outline.network_metrics(views, kept, found, *first_look)


def _examples(held_out: list[Case], heads: list[Case]) -> Iterator[tuple[str, Example]]:
    """The simulated ones have no pre-op scan, since that is where forgetting shows."""
    for case in held_out:
        preop = case.volume("preop") if case.facts["paired"] else None
        yield YOURS, Example(case.volume("postop"), preop, case.volume("cavity"))
    rng, scanners = np.random.default_rng(0), (Scanner(noise=0.02), Scanner(noise=0.02))
    for number, operation in enumerate(_OPERATIONS if heads else ()):
        head = head_of(heads[number % len(heads)])
        patient = simulate(
            head, plan(head, operation, rng), FINE, rng, varied=False, filling="fluid", scanners=scanners
        )
        yield USUAL, Example(patient.postop, None, patient.cavity)


def compare(start: Path, tuned: Path, held_out: list[Case], heads: list[Case]) -> list[dict]:
    """Each model's Dice on the `held_out` cases, and on operations simulated in the `heads`. No row names a patient."""
    models, rows = {"before": networks.open_model(start), "tuned": networks.open_model(tuned)}, []
    for kind, (postop, preop, cavity, *_) in _examples(held_out, heads):
        looks = {name: networks.find(postop, None, *networks.finders(model)) for name, model in models.items()}
        masks = {name: segment(model, postop, preop, *looks[name])[0] for name, model in models.items()}
        rows.append({"cases": kind} | {name: round(dice(mask, cavity.data > 0.5), 4) for name, mask in masks.items()})
    return rows


def announce(folders: list[Path]) -> None:
    """Log the comparisons of these model folders, and say so if tuning made things worse."""
    if not (rows := [row for folder in folders for row in read_manifest(folder).get("comparison", ())]):
        return
    table = (
        pd.DataFrame(rows).groupby("cases").agg(n=("tuned", "size"), before=("before", "mean"), tuned=("tuned", "mean"))
    )
    log.info("Mean Dice before and after tuning:\n%s", table.round(3).rename_axis(None).to_string())
    if YOURS not in table.index:
        log.warning(
            "None of your scans was held out, so it is not known whether tuning helped on them. See --held-out."
        )
    for cases, row in table[table["tuned"] < table["before"] - _WORSE].iterrows():
        log.warning(
            "The tuned model is WORSE than the one it started from on %s: Dice %.2f against %.2f. "
            "Do not use it for such scans.",
            *(cases, row["tuned"], row["before"]),
        )
