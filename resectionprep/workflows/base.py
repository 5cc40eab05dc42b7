"""What the builders share."""

from pathlib import Path
from typing import Any

import nipype
from nipype import IdentityInterface, Merge
from niworkflows.engine.workflows import LiterateWorkflow as Workflow

from resectionprep import __version__

LAST_NODE = "collect"  # The runner publishes the outputs of the node with this name.
METHODS = f"Scans were processed with resectionprep {__version__}, which is built on Nipype [@nipype].\n"


class Node(nipype.Node):
    """A node that asks for a cluster job only if its stage is heavy."""

    def __init__(self, interface: Any, name: str):
        super().__init__(interface, name, run_without_submitting=not getattr(interface, "heavy", False), mem_gb=2)

    def is_cached(self, rm_outdated: bool = False) -> tuple[bool, bool]:
        """Whether there is a result, and whether it is current. Nipype's own fails if a folder's name has brackets."""
        folder = Path(self.output_dir())
        if not (folder / f"result_{self.name}.pklz").exists():
            return False, False
        return True, (folder / f"_0x{self._get_hashval()[1]}.json").exists()

    def stand_in(self, outputs: dict[str, Any]) -> None:
        """Pass on these outputs of an earlier run, and compute nothing."""
        self._interface = IdentityInterface(list(self.outputs.get()), mandatory_inputs=False, **outputs)
        self.input_source.clear()
        self.run_without_submitting = True


def junction(name: str, *fields: str) -> Node:
    """A node that only passes its `fields` on, as `inputnode` and `outputnode` do."""
    return Node(IdentityInterface(list(fields), mandatory_inputs=False), name)


def same(*fields: str, source: str = "", target: str = "") -> list[tuple[str, str]]:
    """Connections between fields of the same name. `source` or `target` names the node within a nested workflow."""
    return [(f"{source}.{field}".lstrip("."), f"{target}.{field}".lstrip(".")) for field in fields]


def merge(workflow: Workflow, name: str, sources: list[tuple[Any, str]]) -> Node:
    """Add a node whose field `out` lists the values of these (node, field) pairs."""
    node = Node(Merge(len(sources)), name)
    workflow.connect([(source, node, [(field, f"in{n}")]) for n, (source, field) in enumerate(sources, 1)])
    return node


def methods_text(workflow: Workflow) -> list[str]:
    """The paragraphs that describe a workflow's steps, in order and each once."""
    return list(dict.fromkeys(" ".join(text.split()) for text in workflow.visit_desc().split("\n\n") if text.strip()))
