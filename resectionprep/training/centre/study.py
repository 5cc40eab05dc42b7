"""A centre's training from end to end: check the masks, train, and score the subjects that each model never saw."""

import logging
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.bids.plan import Planner
from resectionprep.bids.settings import Execution, Settings
from resectionprep.evaluation.folds import CROSS_VALIDATION, HELD_OUT, table2
from resectionprep.evaluation.references import Reference
from resectionprep.runner.engine import Runner
from resectionprep.runner.participants import prepare, run_participants
from resectionprep.runner.subjects import exit_code
from resectionprep.system.files import fingerprint
from resectionprep.system.tables import write_table
from resectionprep.training.centre.cases import Case, prepare_cases
from resectionprep.training.centre.comparison import announce
from resectionprep.training.centre.destination import Destination
from resectionprep.training.centre.method import EFFICIENTNET, Method
from resectionprep.training.centre.model import request, require_cavities, train_model
from resectionprep.training.centre.sessions import Session, Split, final_split, fold_splits, subjects_of

log = logging.getLogger(__name__)

_MOST_HELD_OUT = 8


@dataclass(frozen=True)
class Study:
    """What is wanted of the data, and where it goes. `links` are the input data sets, by name."""

    model_dir: Path
    links: dict[str, Path]
    scores_dir: Path | None = None
    folds: int | None = None
    held_out: tuple[str, ...] = ()
    export_png: Path | None = None
    check_only: bool = False
    trust_masks: bool = False
    nprocs: int | None = None


@dataclass(frozen=True)
class _Model:
    """That of one `fold`, or with None the final one."""

    destination: Destination
    split: Split
    fold: int | None


def _models(study: Study, sessions: list[Session], method: Method) -> list[_Model]:
    """The compact networks' rate falls to zero, so their last epoch is kept. So is that of the paper's tuning."""
    labels, validated, seed = list(subjects_of(sessions)), method.architecture == EFFICIENTNET, method.random_seed
    held_out = list(study.held_out)
    if method.start and not validated and not study.scores_dir:  # So that the tuning can be judged.
        held_out = np.random.default_rng(seed).permutation(labels)[: min(len(labels) // 5, _MOST_HELD_OUT)].tolist()
    final = final_split(labels, held_out, validated and not method.start, seed)
    places: list[tuple[Path, Split, int | None]] = [(study.model_dir, final, None)]
    if study.folds and study.scores_dir:
        splits = fold_splits([*final.train, *final.validation], study.folds, validated, seed)
        places += [(study.scores_dir / f"models/fold-{n}", split, n) for n, split in enumerate(splits, 1)]
    return [
        _Model(Destination(folder, request(method, sessions, split), "model.json"), split, fold)
        for folder, split, fold in places
    ]


def _export(destination: Destination, cases: dict[Session, Case]) -> None:
    from resectionprep.training.centre.paper import export_png

    destination.begin()
    for session, case in cases.items():
        log.info("Exporting the slices of %s", session.name)
        export_png(case, session.name, destination.folder)
    destination.finish()


def _score(study: Study, folder: Path, models: list[_Model], sessions: list[Session]) -> int:
    """Run the pipeline on each model's test subjects, and evaluate its masks."""
    from resectionprep.evaluation.study import evaluate

    subjects, runner = subjects_of(sessions), Runner.of(Execution(nprocs=study.nprocs))
    failures, summaries = dict[str, Exception](), {}
    for name, members in ((CROSS_VALIDATION, models[1:]), (HELD_OUT, models[:1])):
        results, tested = folder / name / "resectionprep", {s: m.fold for m in members for s in m.split.test}
        if not tested:
            continue
        for model in members:
            settings = Settings(results, segment_only=True, cavity_model=model.destination.folder)
            prepare(settings, study.links)
            plans = {label: Planner(settings).plan(subjects[label]) for label in model.split.test}
            failures |= run_participants(list(plans), plans.__getitem__, settings, runner)
        references = [Reference(s.subject, s.postop.session, s.mask) for s in sessions if s.subject in tested]
        groups = {label: {"fold": str(fold)} for label, fold in tested.items() if fold}
        summaries[name] = evaluate(results, references, groups, folder / name)
    roles = [
        {"participant_id": f"sub-{label}", "model": f"fold-{model.fold}" if model.fold else "final", "role": role}
        for model in models
        for role, labels in vars(model.split).items()
        for label in labels
    ]
    write_table(pd.DataFrame(roles), folder / "splits.tsv")
    table = table2(summaries)
    log.info("%s\n%s", write_table(table, folder / "table2.tsv"), table.round(2).to_string(index=False))
    return exit_code(failures)


def _start_libraries(method: Method) -> None:
    """Say where the work is done, and fail on ImageNet's weights before the scans are read."""
    import tensorflow as tf

    from resectionprep.training.centre.paper import encoder_start

    gpus = tf.config.list_physical_devices("GPU")
    log.info("Working on %s", f"the GPU {gpus[0].name}" if gpus else "the CPU: TensorFlow sees no GPU")
    encoder_start(method.imagenet)


def run_training(study: Study, sessions: list[Session], faults: list[str], method: Method) -> int:
    """Whatever an earlier run of the same request finished is not done again. `faults` are those found so far."""
    if faults:  # The splits would be wrong, but the other masks are still worth checking.
        with (destination := Destination(study.model_dir, {}, "model.json")).held():
            prepare_cases(sessions, destination.work / "scans", study.trust_masks, faults)
    final, *folds = models = _models(study, sessions, method)
    data = {"data": fingerprint([session.content for session in sessions])}
    asked = final.destination.request | data | {"folds": study.folds, "held_out": list(final.split.test)}
    scores = Destination(study.scores_dir, asked) if study.scores_dir else None
    pictures = Destination(study.export_png, data) if study.export_png else None
    destinations = [destination for destination in (final.destination, scores, pictures) if destination]
    for destination in destinations:
        destination.check()

    with ExitStack() as held:
        for destination in destinations:
            held.enter_context(destination.held())
        todo = [model for model in (*folds, final) if not model.destination.finished]
        if todo or (pictures and not pictures.finished):
            _start_libraries(method)
            cases = prepare_cases(sessions, final.destination.work / "scans", study.trust_masks, [])
            for model in todo:
                require_cavities(cases, model.split)
            if pictures and not pictures.finished:
                _export(pictures, cases)
        if study.check_only:
            log.info("All %d masks fit their scans", len(sessions))
            return 0
        if scores:
            scores.begin()
        for model in todo:
            with model.destination.held() if model.fold else nullcontext():
                train_model(model.destination, cases, model.split, method, not model.fold)
        log.info("The model is finished. Use it with --cavity-model %s", study.model_dir)
        code = 0
        if scores:
            code = _score(study, scores.folder, models, sessions)
            scores.finish()
        announce([model.destination.folder for model in models])
        return code
