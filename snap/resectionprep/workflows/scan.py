"""Preparing one scan."""

from pathlib import Path

from resectionprep.interfaces.scans import Align, Conform, Normalise
from resectionprep.workflows.base import Workflow, outputs

_METHODS = """
Each T1-weighted scan was reoriented to RAS, scaled in intensity, and aligned to a head template in
MNI152NLin2009cAsym coordinates by an affine fitted to the output of a locating network; a smooth bias field
was then removed.
"""


def init_scan_wf(source: Path, role: str) -> Workflow:
    """Conform, normalise and align a `role` (preop or postop) scan.

    Outputs: `image` (standardised, in its own world), `to_template` (a 4×4 as text), `measures` (for QC).
    """
    workflow = Workflow("scan_wf", methods=_METHODS)
    conform = workflow.add(Conform(), "conform", source=source)
    normalise = workflow.add(Normalise(), "normalise", image=(conform, "image"))
    align = workflow.add(Align(), "align", image=(normalise, "image"), source=source, role=role)
    return workflow.returns(**outputs(align, "image", "to_template", "measures"))
