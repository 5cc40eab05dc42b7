"""The classifier's participant level: grey-matter maps, and with a model each subject's probability."""

import logging
from pathlib import Path

from resectionprep import __version__, derivatives
from resectionprep.dataset import Index, Scan, Selection, only_preop
from resectionprep.errors import NothingMatchedError
from resectionprep.files import add_lines, digest, write_text
from resectionprep.interfaces.tle import GreyMatterMaps, Predict, Segment, SubjectOutputs
from resectionprep.records import Record, fingerprint, release_digest
from resectionprep.reports import citations
from resectionprep.tle import maps
from resectionprep.tle.model import Model
from resectionprep.tle.outputs import FORMAT_KEY, Names
from resectionprep.workflows.base import Workflow, outputs
from resectionprep.workflows.execution import LAST_NODE, Runner
from resectionprep.workflows.run import require_memory, run_subjects
from resectionprep.workflows.scan import init_scan_wf

log = logging.getLogger(__name__)

METHODS = f"Scans were processed with resectionprep {__version__}, which is built on Nipype [@nipype]."
MAPS_METHODS = f"""
Grey matter and the hippocampi were segmented by resectionprep's own 3D U-Net. The tissue map was registered to
MNI152NLin2009cAsym by SyN [@ants], and the grey matter was resampled at 1 mm, modulated by the Jacobian, and
smoothed at {maps.FWHM_MM:g} mm FWHM.
"""


def init_maps_wf(label: str, scan: Scan, model: Path | None) -> Workflow:
    """One subject, up to the node that collects what is to be published."""
    workflow = Workflow(f"tle_sub_{label}_wf", methods=METHODS)
    prepared = workflow.add(init_scan_wf(scan.path, "preop"))
    placed = outputs(prepared, "image", "to_template")
    tissues = outputs(workflow.add(Segment(), "segment", **placed), "labels", "grey")
    made = workflow.add(GreyMatterMaps(), "maps", **tissues, **outputs(prepared, "to_template", "measures"))
    results = outputs(made, "smoothed", "unsmoothed", "measures")
    workflow.paragraphs.append(MAPS_METHODS)
    if model:
        predicted = workflow.add(Predict(), "predict", manifest=model / "model.json", source=scan.path, **results)
        results |= outputs(predicted, "prediction")
    about = {"subject": label, "uri": scan.uri, "methods": workflow.methods()}
    workflow.add(SubjectOutputs(), LAST_NODE, **about, **placed, **tissues, **results)
    return workflow


def find_scan(root: Path, label: str, selection: Selection) -> Scan:
    index = Index(root, label, selection.filters)
    if not (found := sorted(index.t1ws())):
        raise NothingMatchedError(f"No T1w scan matches sub-{label}/[ses-*/]anat/*_T1w.nii[.gz] and the filters.")
    return index.scan("preop", only_preop(found, selection.preop_session))


def run_maps(
    root: Path, out_dir: Path, labels: list[str], selection: Selection, model: Path | None, runner: Runner
) -> dict[str, Exception]:
    """Returns the errors of the subjects that failed."""
    if model:
        Model.open(model)
    derivatives.write_description(out_dir, "grey-matter maps and classifiers", {"raw": root}, FORMAT_KEY)
    add_lines(out_dir / ".bidsignore", ["*_map.*"])

    def start(label: str) -> tuple | None:
        scan, record = find_scan(root, label, selection), Record(out_dir, label)
        wanted = fingerprint(release_digest(), scan, model and model / "model.json")
        if record.is_current(wanted):
            return None
        require_memory([scan.path], runner)
        workflow, names = init_maps_wf(label, scan, model), Names(label, scan.session)
        source = {"Session": scan.session, "Scan": scan.path.relative_to(root).as_posix(), "SHA256": digest(scan.path)}

        def finish(results: dict) -> None:
            files = {out_dir / names[key]: Path(path) for key, path in results["files"].items()}
            files |= {derivatives.sidecar(out_dir / names[k]): Path(path) for k, path in results["sidecars"].items()}
            files[record.page] = Path(results["page"])
            outdated = [out_dir / name for name in record.read().get("Files", ())]
            record.publish(files, outdated, {"Fingerprint": wanted, **source, "Measures": results["measures"]})
            write_text(out_dir / "logs/CITATION.md", citations.markdown(workflow.methods()))
            for fault in maps.faults(results["measures"]):
                log.warning("sub-%s failed QC: %s", label, fault)

        return workflow, finish

    return run_subjects(labels, out_dir, runner, start)
