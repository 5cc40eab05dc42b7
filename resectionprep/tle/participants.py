"""The classifier's participant level: grey-matter maps, and with a model each subject's probability."""

import logging
from functools import partial
from pathlib import Path

from resectionprep.bids import derivatives
from resectionprep.bids.dataset import Index, Scan, Selection, only_preop
from resectionprep.bids.records import Record
from resectionprep.bids.settings import Execution
from resectionprep.errors import NothingMatchedError
from resectionprep.reports import citations
from resectionprep.runner.engine import Job, Runner
from resectionprep.runner.events import Listener
from resectionprep.runner.staleness import software_digest
from resectionprep.runner.subjects import require_memory, run_subjects
from resectionprep.runner.workers import share_out
from resectionprep.system.files import add_lines, digest, fingerprint, write_text
from resectionprep.system.tables import read_subjects
from resectionprep.tle import maps
from resectionprep.tle.cohort import plain
from resectionprep.tle.covariates import Coding
from resectionprep.tle.model import Model
from resectionprep.tle.outputs import FORMAT_KEY, Names
from resectionprep.tle.workflows import init_maps_wf
from resectionprep.workflows.base import methods_text

log = logging.getLogger(__name__)


def find_scan(root: Path, label: str, selection: Selection) -> Scan:
    index = Index(root, label, selection.filters)
    if not (found := sorted(index.t1ws())):
        raise NothingMatchedError(f"No T1w scan matches sub-{label}/[ses-*/]anat/*_T1w.nii[.gz] and the filters.")
    return index.scan("preop", only_preop(found, selection.preop_session))


def _covariates(coding: Coding, table: Path) -> dict[str, dict[str, str]]:
    """By label, the cells of the participants' `table` that a model adjusts for."""
    names = coding.categories
    rows = read_subjects(table, plain) if names and table.exists() else {}
    return {label: {name: row[name] for name in names if name in row} for label, row in rows.items()}


def run_maps(
    root: Path,
    out_dir: Path,
    labels: list[str],
    selection: Selection,
    model: Path | None,
    table: Path,
    execution: Execution,
) -> dict[str, Exception]:
    """Returns the errors of the subjects that failed."""
    opened = Model.open(model) if model else None
    coding, tensorflow = opened.coding if opened else Coding({}), bool(opened and opened.network)
    rows = _covariates(coding, table)
    derivatives.write_description(out_dir, "grey-matter maps and classifiers", {"raw": root}, FORMAT_KEY)
    add_lines(out_dir / ".bidsignore", ["*_map.*"])
    task = partial(_run, root, out_dir, selection, model, coding, rows, tensorflow)
    return share_out(labels, task, execution, out_dir, tensorflow)


def _run(
    root: Path,
    out_dir: Path,
    selection: Selection,
    model: Path | None,
    coding: Coding,
    rows: dict[str, dict[str, str]],
    tensorflow: bool,
    labels: list[str],
    runner: Runner,
    listen: Listener,
) -> dict[str, Exception]:
    def job_for(label: str) -> Job | None:
        scan, record = find_scan(root, label, selection), Record(out_dir, label)
        row = rows.get(label, {})
        wanted = fingerprint(software_digest("tle"), scan, model and model / "model.json", row)
        if record.is_current(wanted):
            return None
        coding.of_subject(label, row, 1.0)  # A missing covariate is named before any work.
        require_memory([scan.path], runner, tensorflow)
        workflow = init_maps_wf(Names(label, scan.session), scan.uri, model, row)
        workflow.get_node("inputnode").inputs.t1w = str(scan.path)
        source = {"Session": scan.session, "Scan": scan.path.relative_to(root).as_posix(), "SHA256": digest(scan.path)}

        def finish(outputs: dict) -> None:
            files = {out_dir / place: Path(file) for place, file in outputs["files"].items()}
            outdated = [out_dir / name for name in record.read().get("Files", ())]
            record.publish(files, outdated, {"Fingerprint": wanted, **source, "Measures": outputs["metrics"]})
            write_text(out_dir / "logs/CITATION.md", citations.markdown(methods_text(workflow)))
            for fault in maps.faults(outputs["metrics"]):
                log.warning("sub-%s failed QC: %s", label, fault)

        return Job(label, workflow, finish)

    return run_subjects(labels, out_dir, runner, job_for, listen)
