"""The classifier's Nipype workflows."""

from pathlib import Path

import numpy as np

from resectionprep.tle import maps
from resectionprep.tle.interfaces import Conclude, GreyMatterMaps, Predict, Segment, SubjectOutputs, Validate
from resectionprep.tle.outputs import Names
from resectionprep.tle.protocol import Protocol
from resectionprep.tle.rounds import Round
from resectionprep.workflows.base import LAST_NODE, METHODS, Node, Workflow, junction, merge, methods_text, same
from resectionprep.workflows.scan import init_scan_wf

MAPS_METHODS = f"""
Grey matter and the hippocampi were segmented by resectionprep's own 3D U-Net. The tissue map was registered to
MNI152NLin2009cAsym by SyN [@ants], and the grey matter was resampled at 1 mm, modulated by the Jacobian, and
smoothed at {maps.FWHM_MM:g} mm FWHM.
"""


def init_maps_wf(names: Names, uri: str, model: Path | None, row: dict[str, str]) -> Workflow:
    """Make the grey-matter maps of the scan in ``inputnode.t1w`` and, with a `model`, classify them.

    `row` has the covariates that the model adjusts for.
    """
    workflow = Workflow(f"tle_sub_{names.label}_wf".replace("+", "_"))
    workflow.__desc__, workflow.__postdesc__ = METHODS, MAPS_METHODS
    inputnode, scan, segment = junction("inputnode", "t1w"), init_scan_wf("preop"), Node(Segment(), "segment")
    mapped, last = Node(GreyMatterMaps(), "maps"), Node(SubjectOutputs(names=names, uri=uri), LAST_NODE)
    results = "smoothed", "unsmoothed", "metrics"
    workflow.connect(inputnode, "t1w", scan, "inputnode.t1w")
    workflow.connect([(scan, node, same("image", "to_template", source="outputnode")) for node in (segment, last)])
    workflow.connect([(segment, node, same("labels", "grey")) for node in (mapped, last)])
    workflow.connect([(scan, mapped, same("to_template", "metrics", source="outputnode"))])
    workflow.connect([(mapped, last, same(*results))])
    if model:
        predict = Node(Predict(manifest=model / "model.json", label=names.label, row=row), "predict")
        workflow.connect([(inputnode, predict, same("t1w")), (mapped, predict, same(*results))])
        workflow.connect([(predict, last, same("prediction", "drawn"))])
    last.inputs.methods = methods_text(workflow)
    return workflow


def init_round_wf(name: str, planes: Path, protocol: Protocol, part: Round) -> Workflow:
    """One round of a study: the search's fits, which do not wait for one another, and then the last fit."""
    workflow, given = Workflow(name), {"planes": planes, "protocol": protocol, "part": part}
    trials = np.ndindex(len(protocol.settings), protocol.folds * (protocol.fits_per_round > 1))
    fits = [(Node(Validate(**given, setting=n, fold=k), f"setting{n}_fold{k}"), "probabilities") for n, k in trials]
    workflow.add_nodes([last := Node(Conclude(**given), LAST_NODE)])
    if fits:
        workflow.connect(merge(workflow, "validated", fits), "out", last, "validated")
    return workflow
