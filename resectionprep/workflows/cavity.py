"""Finding the cavity on one scan."""

from pathlib import Path

from resectionprep.bids.settings import Settings
from resectionprep.cavity.encoding import VIEWS
from resectionprep.cavity.networks import expects_dark_fluid, finders, open_model
from resectionprep.cavity.published import is_published
from resectionprep.interfaces import Components, ExportSlices, FindCandidates, OutlineView, ToNetworkGrid, Vote
from resectionprep.interfaces.cavity import PublishedCavity
from resectionprep.workflows.base import Node, Workflow, junction, same

PAIR = ("postop", "to_template", "preop", "to_preop")
_METHODS = """
Resection cavities were found by a 3D U-Net [@unet] at 2 mm and outlined at 1 mm by axial, coronal and sagittal
U-Nets with a two-of-three vote [@arnold]; the networks also saw the pre-operative scan where there was
one. Connected components under 0.15 ml or without the first network's support were discarded.
"""
_PAPERS_METHODS = """
Resection cavities were outlined by axial, coronal and sagittal U-Nets [@unet] with EfficientNet-B1 encoders and a
two-of-three vote [@arnold]. Connected components under 0.15 ml were discarded.
"""
_PUBLISHED_METHODS = """
Resection cavities were outlined by the published axial, coronal and sagittal networks of DeepResection [@arnold], with
a two-of-three vote, and the largest connected component was kept.
"""


def init_cavity_wf(
    model: Path = Settings.cavity_model, largest_only: bool = False, name: str = "cavity_wf"
) -> Workflow:
    """Find candidates, outline them in three views, vote, and filter the connected components.

    Parameters
    ----------
    model
        A model folder. One with the paper's networks has no finder, and outlines every slice.
    largest_only
        Keep only the largest cavity.

    Inputs
    ------
    t1w, postop, to_template
        The scan's own file, and its ``image`` and ``to_template`` from `init_scan_wf`.
    preop, to_preop
        Optional: the standardised pre-op scan, and the transform from `Rigid`.

    Outputs
    -------
    mask, probability, views, metrics
        Those of `Components`.
    """
    workflow, networks, results = Workflow(name), open_model(model), ("mask", "probability", "views", "metrics")
    workflow.__desc__ = _METHODS if "finder" in networks else _PAPERS_METHODS
    inputnode, outputnode = junction("inputnode", "t1w", *PAIR), junction("outputnode", *results)
    if is_published(model):
        workflow.__desc__ = _PUBLISHED_METHODS
        node = Node(PublishedCavity(weights=[network.weights for network in networks.values()]), "published")
        workflow.connect([(inputnode, node, same("t1w", "to_template")), (node, outputnode, same(*results))])
        return workflow
    placed = Node(ToNetworkGrid(dark_fluid=expects_dark_fluid(model)), "to_network_grid")
    slices, vote = Node(ExportSlices(), "export_slices"), Node(Vote(), "vote")
    components = Node(Components(largest_only=largest_only), "components")
    workflow.connect([(inputnode, placed, same(*PAIR)), (placed, slices, same("postop", "preop"))])
    if "finder" in networks:
        own, *kept = (finder.weights for finder in finders(networks))
        find = Node(FindCandidates(weights=own, kept=kept), "find")
        workflow.connect([(placed, find, same("postop", "preop")), (find, slices, same("found"))])
        workflow.connect([(find, components, same("found", "alone", "defect"))])
    for view in VIEWS:
        unet = Node(OutlineView(view=view, weights=networks[view].weights), f"unet_{view}")
        workflow.connect(slices, view, unet, "slices")
        workflow.connect([(unet, node, [("probability", view)]) for node in (vote, components)])
    workflow.connect([(inputnode, components, same("t1w", "to_template")), (vote, components, same("voted"))])
    workflow.connect([(components, outputnode, same(*results))])
    return workflow
