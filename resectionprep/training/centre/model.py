"""From prepared cases to a finished model folder."""

import logging
from dataclasses import asdict
from pathlib import Path

from resectionprep import __version__
from resectionprep.cavity.networks import open_model
from resectionprep.errors import BadDataError
from resectionprep.networks.folder import read_manifest
from resectionprep.system.files import digest, fingerprint
from resectionprep.training.centre.cases import Case
from resectionprep.training.centre.comparison import compare
from resectionprep.training.centre.destination import Destination
from resectionprep.training.centre.method import EFFICIENTNET, Method
from resectionprep.training.centre.sessions import Session, Split

log = logging.getLogger(__name__)


def request(method: Method, sessions: list[Session], split: Split) -> dict:
    """What decides a model. It names no subject and no path, as models get passed on."""
    train, validation = ([s.content for s in sessions if s.subject in part] for part in (split.train, split.validation))
    start = method.start and {name: network.sha256 for name, network in open_model(method.start).items()}
    return asdict(method) | {
        "start": start,
        "imagenet": digest(method.imagenet) if isinstance(method.imagenet, Path) else method.imagenet,
        "training_scans": len(train),
        "validation_scans": len(validation),
        "data": fingerprint(train, validation),
        "version": __version__,
    }


def require_cavities(cases: dict[Session, Case], split: Split) -> None:
    if not any(case.facts["operated"] for session, case in cases.items() if session.subject in split.train):
        raise BadDataError(f"The masks to train on are all empty: those of {', '.join(split.train)}.")


def train_model(
    destination: Destination, cases: dict[Session, Case], split: Split, method: Method, final: bool
) -> None:
    """Networks are made under `unfinished/`. Only when all are there does the folder get its model.json.

    A `final` model, unlike a fold's, is also tried on simulated cavities.
    """
    from resectionprep.training.centre import compact, paper

    recipe, staged = paper if method.architecture == EFFICIENTNET else compact, destination.work / "networks"
    train, validation = ([cases[s] for s in cases if s.subject in part] for part in (split.train, split.validation))
    log.info("Training %s on %d scans, with %d for validation", destination.folder, len(train), len(validation))
    destination.begin()
    done = read_manifest(staged)["networks"] if (staged / "model.json").exists() else {}
    recipe.train([name for name in recipe.NETWORKS if name not in done], train, validation, method, staged)
    entries = {}
    if method.start and recipe is compact:
        held_out = [case for session, case in cases.items() if session.subject in split.test]
        log.info("Comparing the tuned model with the one that it started from")
        entries["comparison"] = compare(method.start, staged, held_out, (held_out or train) * final)
    destination.adopt(staged, **entries)
