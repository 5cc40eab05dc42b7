"""Labelling the anatomy as it was before surgery."""

from resectionprep.bids.plan import Plan
from resectionprep.bids.settings import Settings
from resectionprep.interfaces.parcellation import ANTsPyNetLabels, ClearGuesses, FreeSurferLabels, LabelRegions
from resectionprep.interfaces.registration import RefineToTemplate, WarpToTemplate
from resectionprep.interfaces.scans import FindFieldOfView
from resectionprep.parcellation import antspynet
from resectionprep.workflows.base import Node, Workflow, junction, same

SCAN = ("t1w", "image", "to_template")
ANATOMY = (*SCAN, "labels", "brain", "grey", "view", "template_warp", "template_metrics")
_METHODS = {
    "builtin": "labelled by resectionprep's own 3D U-Net",
    "antspynet": "labelled with ANTsPyNet [@antsx]",
    "freesurfer": "taken from FreeSurfer or FastSurfer",
}


def engine(plan: Plan, settings: Settings) -> str:
    """The parcellation that this subject gets. FreeSurfer's needs a pre-op scan."""
    return "builtin" if settings.parcellation == "freesurfer" and not plan.preop else settings.parcellation


def init_anatomy_wf(plan: Plan, settings: Settings) -> Workflow:
    """Parcellate the pre-op scan, or the estimate of it, and register it to the template.

    Inputs
    ------
    t1w, image, to_template
        The scan's own file, the standardised scan, and its affine to the template.
    cavity
        On a pre-op scan, an earlier operation's cavity. On an estimate, the cavity that was filled.

    Outputs
    -------
    t1w, image, to_template
        As they came in.
    labels, brain, grey, view
        The regions, the brain mask, the probability of grey matter, and the field of view.
    template_warp, template_metrics
        The non-linear registration to the template, and how well it fits.
    """
    workflow, chosen = Workflow("anatomy_wf"), engine(plan, settings)
    workflow.__desc__ = f"\nDesikan-Killiany-Tourville (DKT) regions [@dkt] were {_METHODS[chosen]}.\n"
    inputnode, outputnode = junction("inputnode", *SCAN, "cavity"), junction("outputnode", *ANATOMY)
    labelled = ours = Node(LabelRegions(), "parcellate")
    if chosen == "freesurfer":
        labelled = Node(FreeSurferLabels(aparc=plan.freesurfer_labels), "freesurfer")
    elif settings.antspynet_dir:
        labelled = Node(ANTsPyNetLabels(weights=[settings.antspynet_dir / n for n in antspynet.FILES]), "antspynet")
    view, clear = Node(FindFieldOfView(), "view"), Node(ClearGuesses(), "clear_guesses")
    workflow.connect([(inputnode, node, same(*SCAN)) for node in dict.fromkeys((ours, labelled, outputnode))])
    workflow.connect([(inputnode, view, same("image", "to_template", "cavity")), (labelled, clear, same("labels"))])
    workflow.connect([(view, node, same("view")) for node in (clear, outputnode)])
    workflow.connect([(ours, clear, same("brain", "grey")), (clear, outputnode, same("labels", "brain", "grey"))])
    if plan.preop:
        workflow.connect(inputnode, "cavity", clear, "earlier")
    warp = Node(WarpToTemplate(), "to_template")
    workflow.__desc__ += "The scan was registered to MNI152NLin2009cAsym by demons between their tissue maps.\n"
    workflow.connect([(inputnode, warp, same("to_template", "cavity")), (ours, warp, same("labels"))])
    if plan.template:
        rough, warp = warp, Node(RefineToTemplate(template=plan.template), "refine")
        workflow.__desc__ += "That registration was refined on the intensities of TemplateFlow's template.\n"
        workflow.connect([(inputnode, warp, same("image", "cavity")), (ours, warp, same("brain"))])
        workflow.connect(rough, "warp", warp, "warp")
    workflow.connect([(warp, outputnode, [("warp", "template_warp"), ("metrics", "template_metrics")])])
    return workflow
