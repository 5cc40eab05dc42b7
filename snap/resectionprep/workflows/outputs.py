"""Saving, kept apart from computing."""

from dataclasses import dataclass, field
from pathlib import Path

from resectionprep.dataset import Scan
from resectionprep.derivatives import ENTITIES, OUTPUTS
from resectionprep.interfaces.outputs import Export, Sink
from resectionprep.workflows.base import Port, Workflow


@dataclass
class Saver:
    """Adds sinks for one session's results to a workflow. `files` collects them for publishing."""

    workflow: Workflow
    subject: str
    scan: Scan
    preop: Scan | None = None
    summary: Port | None = None
    files: list[Port] = field(default_factory=list)

    def save(self, output: str, result: Port, seg: str | None = None, like: Path | None = None, **facts: str) -> None:
        """An image is stored `like` a given one, or else like the scan of its space."""
        named = OUTPUTS[output] | ({"seg": seg} if seg else {})
        metadata = {"Description": named["about"], "Sources": [scan.uri for scan in (self.scan, self.preop) if scan]}
        if named["suffix"] == "mask":
            metadata["Type"] = "Brain" if output == "brain" else "Lesion"
        if named.get("space") == "preop" and self.preop:
            like, metadata["SpatialReference"] = self.preop.path, self.preop.uri
        name = output if seg is None else f"{output}_{seg}"
        export = self.workflow.add(
            Export(), f"export_{name}", result=result, output=output, metadata=metadata | facts,
            source=like or self.scan.path, summary=self.summary,
        )  # fmt: skip
        subject, session = f"sub-{self.subject}", f"ses-{self.scan.session}"
        sink = self.workflow.add(
            Sink(check_hdr=False, **{key: named[key] for key in (*ENTITIES, "suffix") if key in named}),
            f"sink_{name}",
            source_file=f"{subject}/{session}/anat/{subject}_{session}_T1w.nii",
            in_file=(export, "file"),
            meta_dict=(export, "metadata"),
        )
        self.files.append((sink, "out_file"))
