"""Saving, kept apart from computing."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from resectionprep.derivatives import OUTPUTS
from resectionprep.interfaces.outputs import Export, Sink
from resectionprep.workflows.base import Port, Workflow

_ABOUT: dict[str, dict[str, Any]] = {
    "dseg": {"Description": "DKT regions in FreeSurfer's numbering; names in seg-DKT_dseg.tsv."},
    "brain": {"Type": "Brain"},
    "grey": {"Description": "Probability of grey matter."},
    "cavity": {"Type": "Lesion", "Description": "The resection cavity; 1 inside."},
    "probability": {"Description": "Probability of resection cavity; the mask is where it is over 0.5."},
    "views": {"Description": "Which views said cavity: the sum of 1 (sagittal), 2 (coronal) and 4 (axial)."},
    "removed": {"Type": "Lesion", "Description": "What this operation removed, enclosed sulci included."},
    "remnant": {"Description": "What is left of the DKT regions."},
    "remnant_preop": {"Description": "What is left of the DKT regions, where they lay before surgery."},
    "volumes": {"Description": "Pre-op, resected and remnant volume by region. What is not known is n/a."},
    "to_postop": {"Description": "ANTs transform that resamples pre-op images onto the post-op scan."},
    "to_preop": {"Description": "ANTs transform that resamples post-op images onto the pre-op scan."},
}


@dataclass
class Saver:
    """Adds sinks for one session's results to a workflow. `files` collects them for publishing."""

    workflow: Workflow
    bids_dir: Path
    scan: Path
    preop: Path | None = None
    summary: Port | None = None
    files: list[Port] = field(default_factory=list)

    def _uri(self, path: Path) -> str:
        return f"bids:raw:{path.relative_to(self.bids_dir).as_posix()}"

    def save(self, output: str, result: Port, seg: str | None = None, **facts: str) -> None:
        entities = {key: value for key, value in OUTPUTS[output].items() if key != "extension"}
        metadata = _ABOUT[output] | facts | {"Sources": [self._uri(p) for p in (self.scan, self.preop) if p]}
        grid = self.scan
        if "space" in entities and self.preop:
            grid, metadata["SpatialReference"] = self.preop, self._uri(self.preop)
        name = output if seg is None else f"{output}_{seg}"
        export = self.workflow.add(
            Export(),
            f"export_{name}",
            result=result,
            output=output,
            metadata=metadata,
            source=grid,
            summary=self.summary,
        )
        # The sink reads entities from its source's name: only the subject and session are wanted.
        subject, session = self.scan.name.split("_")[:2]
        sink = self.workflow.add(
            Sink(
                check_hdr=False,
                compress=OUTPUTS[output]["extension"].endswith(".gz"),
                **entities | ({"seg": seg} if seg else {}),
            ),
            f"sink_{name}",
            source_file=f"{subject}/{session}/anat/{subject}_{session}_T1w.nii",
            in_file=(export, "file"),
            meta_dict=(export, "metadata"),
        )
        self.files.append((sink, "out_file"))
