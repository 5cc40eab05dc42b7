"""Saving, kept apart from computing. What is saved, and from which node, is declared in `data/outputs.json`."""

from pathlib import Path
from typing import Any

from niworkflows.interfaces.utility import DictMerge

from resectionprep.bids import derivatives
from resectionprep.bids.plan import Plan, Postop
from resectionprep.bids.settings import Settings
from resectionprep.data import MNI
from resectionprep.interfaces.outputs import Export
from resectionprep.workflows.anatomy import engine
from resectionprep.workflows.base import Node, Workflow, merge


def _export(output: str, plan: Plan, postop: Postop | None, settings: Settings, each: str = "") -> Node:
    """The node that saves an output of a `postop` session or, with None, of the pre-op scan.

    `each` names the atlas or target that it is of.
    """
    scan, *others = filter(None, (postop.scan if postop else None, plan.preop))
    declared = derivatives.OUTPUTS[output]
    like: Path | None = scan.path
    metadata = {"Description": declared["about"], "Sources": [source.uri for source in (scan, *others)]}
    if declared["suffix"] == "mask":
        metadata["Type"] = "Brain" if output == "brain" else "Lesion"
    if declared.get("space") in ("preop", "previous") and plan.preop:
        like, metadata["SpatialReference"] = plan.preop.path, plan.preop.uri
    elif declared.get("space") == "reference" and postop and postop.reference:
        like, metadata["SpatialReference"] = postop.reference, postop.reference.name
    elif declared.get("space") == MNI:
        like = plan.template
    if output == "removed":
        metadata["Origin"] = "user" if postop and postop.removed else "registration"
    elif output in ("dseg", "volumes") and not each:
        metadata["Parcellation"] = engine(plan, settings)
    for atlas in (atlas for atlas in plan.atlases if atlas.name == each and output == "volumes"):
        metadata["Atlas"] = atlas.files[0].name
    changes = {declared["each"]: each} if each else {}
    changes |= {"space": ""} if output == "residual" and not plan.preop else {}
    place = derivatives.path_of(Path(), plan.label, scan.session, output, **changes).as_posix()
    export = Export(output=output, place=place, metadata=metadata, **({"like": like} if like else {}))
    return Node(export, f"export_{output}{each}")


def connect_outputs(workflow: Workflow, plan: Plan, postop: Postop | None, settings: Settings, *further: Any) -> None:
    """Save each declared output whose node is in the `workflow`, and list the files in its `outputnode`.

    The `further` nodes have `files` of their own to publish.
    """
    role, sources = "preop" if not postop else "operation" if plan.one_operation else "postop", []
    has = {"preop": bool(plan.preop), "automatic": not (postop and (postop.cavity or postop.clicks))}
    for output, declared in derivatives.OUTPUTS.items():
        if role in declared and all(has.get(need, True) for need in declared.get("needs", ())):
            sources.append((declared[role], output, ""))
    atlases = (*(atlas.name for atlas in plan.atlases), *plan.unusable_atlases) if postop else ()
    sources += [(f"tabulate_{name}.table", "volumes", name) for name in atlases]
    sources += [(f"target_{target.name}.residual", "residual", target.name) for target in plan.targets if postop]
    saved = list(further)
    for source, output, each in sources:
        if workflow.get_node(source.rpartition(".")[0]):
            node, field = source.split(".", 1)
            saved.append(export := _export(output, plan, postop, settings, each))
            workflow.connect(workflow.get_node(node), field, export, "made")
            if postop:
                workflow.connect(workflow.get_node("verdict"), "result", export, "result")
    if saved:
        files = Node(DictMerge(), "files")
        workflow.connect(merge(workflow, "saved", [(node, "files") for node in saved]), "out", files, "in_dicts")
        workflow.connect(files, "out_dict", workflow.get_node("outputnode"), "files")
