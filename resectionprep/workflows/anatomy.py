"""Labelling the anatomy as it was before surgery."""

from pathlib import Path

from resectionprep.data import DATA
from resectionprep.interfaces.parcellation import (
    ANTsPyNetLabels,
    DropCavity,
    FreeSurferLabels,
    Parcellate,
    WarpToTemplate,
)
from resectionprep.parcellation import antspynet
from resectionprep.plan import Plan
from resectionprep.settings import Settings
from resectionprep.workflows.base import Workflow, outputs

_METHODS = {
    "builtin": "Desikan-Killiany-Tourville (DKT) regions [@dkt] were labelled by resectionprep's own 3D U-Net.",
    "antspynet": "Desikan-Killiany-Tourville (DKT) regions [@dkt] were labelled with ANTsPyNet [@antsx].",
    "freesurfer": "Desikan-Killiany-Tourville (DKT) regions [@dkt] were taken from FreeSurfer or FastSurfer.",
}
_ATLAS_METHODS = (
    " Template-space atlases were carried over by SyN [@ants] between tissue maps of the scan and of the template."
)


def engine(plan: Plan, settings: Settings) -> str:
    """The parcellation that this subject gets. FreeSurfer's needs a pre-op scan."""
    return "builtin" if settings.parcellation == "freesurfer" and not plan.preop else settings.parcellation


def init_anatomy_wf(source: Path, plan: Plan, settings: Settings) -> Workflow:
    """Parcellate an intact or restored scan onto the grid of `source`.

    Inputs: `image`, `to_template`, and for a pre-op scan the mask of any `earlier` cavity.
    Outputs: `labels`, `brain`, `grey`, and if an atlas needs it the non-linear `warp` to the template.
    """
    chosen, warped = engine(plan, settings), any(atlas.in_template for atlas in plan.atlases)
    workflow = Workflow("anatomy_wf", ("image", "to_template", "earlier"), _METHODS[chosen] + _ATLAS_METHODS * warped)
    scan = {"source": source, **workflow.given("image")}
    weights = DATA / "parcellator/parcellator.npz"
    labelled = ours = workflow.add(Parcellate(), "parcellate", weights=weights, **scan, **workflow.given("to_template"))
    if chosen == "freesurfer":
        labelled = workflow.add(FreeSurferLabels(), "freesurfer", given=plan.freesurfer_labels, **scan)
    elif settings.antspynet_dir:
        files = [str(settings.antspynet_dir / name) for name in antspynet.FILES]
        labelled = workflow.add(ANTsPyNetLabels(), "antspynet", files=files, **scan)
    if plan.preop:
        earlier = (workflow.inputnode, "earlier")
        labelled = workflow.add(DropCavity(), "drop_cavity", labels=(labelled, "labels"), cavity=earlier)
    ports = outputs(labelled, "labels") | outputs(ours, "brain", "grey")
    if warped:
        warp = workflow.add(WarpToTemplate(), "to_template", labels=(ours, "labels"), **workflow.given("to_template"))
        ports["warp"] = (warp, "warp")
    return workflow.returns(**ports)
