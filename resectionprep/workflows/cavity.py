"""Finding the cavity on one scan."""

from pathlib import Path

from resectionprep.cavity.encoding import VIEWS
from resectionprep.interfaces.cavity import Components, ExportSlices, Find, Outline, ToTemplate, Vote
from resectionprep.workflows.base import Workflow, outputs

_METHODS = """
Resection cavities were found by a 3D U-Net [@unet] at 2 mm and outlined at 1 mm by axial, coronal and sagittal
U-Nets with a two-of-three vote [@arnold]; the networks also saw the pre-operative scan where there was
one. Connected components under 0.15 ml or without the first network's support were discarded.
"""


def init_cavity_wf(source: Path, model: Path, paired: bool) -> Workflow:
    """Find, outline in three views, vote, and keep the credible components.

    Inputs: `image` and `to_template` from `init_scan_wf`; if `paired`, the `preop` image and the rigid `to_preop`.
    Outputs: `mask`, `probability` and the `views`' votes on the grid of `source`, and `measures`.
    """
    scans = ("image", "to_template", "preop", "to_preop") if paired else ("image", "to_template")
    workflow = Workflow("cavity_wf", scans, _METHODS)
    placed = workflow.add(ToTemplate(), "to_template", **workflow.given(*scans))
    images = outputs(placed, "image", "preop") if paired else outputs(placed, "image")
    find = workflow.add(Find(), "find", weights=model / "finder.npz", **images)
    slices = workflow.add(ExportSlices(), "export_slices", found=(find, "found"), **images)
    views = {}
    for view in VIEWS:
        outline = workflow.add(
            Outline(), f"unet_{view}", slices=(slices, view), view=view, weights=model / f"{view}.npz"
        )
        views[view] = (outline, "probability")
    vote = workflow.add(Vote(), "vote", **views)
    components = workflow.add(
        Components(),
        "components",
        voted=(vote, "probability"),
        found=(find, "found"),
        alone=(find, "alone") if paired else None,
        source=source,
        **workflow.given("to_template"),
        **views,
    )
    return workflow.returns(**outputs(components, "mask", "probability", "views", "measures"))
