"""Stages that give results their final form and names."""

import os
from pathlib import Path

import numpy as np

from resectionprep import derivatives, qc
from resectionprep.cavity.supplied import checksum
from resectionprep.data import DATA
from resectionprep.files import write_text
from resectionprep.imaging.conform import Source
from resectionprep.imaging.volume import Volume
from resectionprep.imaging.warp import Warp
from resectionprep.interfaces.base import stage
from resectionprep.remnants.table import read_table
from resectionprep.reports import page
from resectionprep.summary import headline

# niworkflows indexes TemplateFlow's home on import, and would fill an empty one. No template is read here.
os.environ.setdefault("TEMPLATEFLOW_HOME", str(DATA / "template"))

from niworkflows.interfaces.bids import DerivativesDataSink


class Sink(DerivativesDataSink):
    """Names a file inside its node's folder. The stock patterns drop `seg` and `label`, and lack our tables."""

    out_path_base = ""
    _always_run = False
    _config_entities = frozenset({*DerivativesDataSink._config_entities, *derivatives.ENTITIES})
    _file_patterns = (
        "sub-{subject}/ses-{session}/anat/sub-{subject}_ses-{session}"
        + "".join(f"[_{key}-{{{key}}}]" for key in derivatives.ENTITIES)
        + "_{suffix}{extension<.nii.gz|.tsv|.h5>}",
    )


@stage(files=("file",), values=("metadata",))
def Export(result: Path, output: str, metadata: dict, source: Path, summary: dict | None = None) -> dict:
    """A result as users get it: an image stored like `source`, and a sidecar that carries the verdict."""
    if summary is not None:
        verdict = summary if output == "cavity" else {key: summary[key] for key in ("CavityFound", "Basis", "QC")}
        metadata = metadata | verdict | {"Summary": headline(summary)}
    if result.suffix != ".nii":
        return {"file": result, "metadata": metadata}
    volume = Volume.load(result)
    if derivatives.OUTPUTS[output]["suffix"] == "mask":
        metadata = metadata | {"VoxelChecksum": checksum(volume)}
    elif volume.data.dtype == np.float32:
        volume = volume.with_data(np.ceil(volume.data * 256) / np.float32(256))  # Compresses well.
    return {"file": Source.open(source).write_like(volume, f"{output}.nii.gz"), "metadata": metadata}


@stage(values=("section",))
def SessionReport(
    session: str, summary: dict, inputs: list[str], postop: Path, cavity: Path, to_template: Path,
    table: Path | None = None, preop: Path | None = None, warp: Path | None = None, labels: Path | None = None,
    removed: Path | None = None,
) -> dict:  # fmt: skip
    from resectionprep.reports import pictures

    views = pictures.Views.of(Volume.load(cavity), np.loadtxt(to_template))
    after = Volume.load(postop)
    drawn = pictures.cavity(views, after)
    if preop and warp and labels and removed:
        before, regions, gone = map(Volume.load, (preop, labels, removed))
        drawn += pictures.before(views, after, before, regions, gone, Warp.load(warp))
    return {"section": page.section(session, summary, inputs, drawn, read_table(table) if table else None)}


@stage(files=("page",))
def SubjectReport(subject: str, sections: list[str], methods: list[str]) -> dict:
    return {"page": write_text(Path("report.html"), page.subject(subject, sections, methods))}


@stage(values=("summaries",))
def Publish(
    out_dir: str, subject: str, summaries: list[dict], sessions: list[str], files: list[str], report: Path
) -> dict:
    """Move everything into the output folder. Remnant images that failed QC are held back from pipelines."""
    withheld = {
        derivatives.stem(subject, session, output)
        for session, summary in zip(sessions, summaries, strict=True)
        if summary["QC"]["Status"] == qc.FAIL
        for output in ("remnant", "remnant_preop")
    }
    kept = [Path(file) for file in files if Path(file).name.partition(".")[0] not in withheld]
    derivatives.publish(Path(out_dir), subject, sessions, [*kept, *map(derivatives.sidecar, kept)], report)
    return {"summaries": summaries}
