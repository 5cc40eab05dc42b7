"""Preparing one scan."""

from resectionprep.interfaces import Locate, Normalise, Standardise
from resectionprep.workflows.base import Node, Workflow, junction, same


def init_scan_wf(role: str = "postop", name: str = "scan_wf", any_contrast: bool = False) -> Workflow:
    """Normalise a T1w, align it with the template, and remove its bias field.

    Parameters
    ----------
    role
        ``preop`` or ``postop``, which names the scan's metrics.
    any_contrast
        Also accept a T2w, a FLAIR or a CT.

    Inputs
    ------
    t1w
        The scan, as NIfTI or MGZ.

    Outputs
    -------
    image, to_template, contrast, metrics
        The standardised scan in its own space, and what `Locate` gives.
    """
    workflow = Workflow(name)
    workflow.__desc__ = """
Each T1-weighted scan was reoriented to RAS, scaled in intensity, and aligned to a head template in
MNI152NLin2009cAsym coordinates by an affine fitted to the output of a locating network; a smooth bias field
was then removed.
"""
    inputnode, outputnode = (
        junction("inputnode", "t1w"),
        junction("outputnode", "image", "to_template", "contrast", "metrics"),
    )
    normalise, locate = Node(Normalise(), "normalise"), Node(Locate(role=role, any_contrast=any_contrast), "align")
    standardise = Node(Standardise(), "standardise")
    workflow.connect([(inputnode, node, same("t1w")) for node in (normalise, locate)])
    workflow.connect([(normalise, node, same("image")) for node in (locate, standardise)])
    workflow.connect([(locate, node, same("to_template", "contrast")) for node in (standardise, outputnode)])
    workflow.connect([(locate, outputnode, same("metrics")), (standardise, outputnode, same("image"))])
    return workflow
