"""What the builders share."""

from typing import Any

from nipype import IdentityInterface, Merge, Node
from nipype import Workflow as NipypeWorkflow

from resectionprep.interfaces.base import CONTENTS
from resectionprep.records import fingerprint

# A node or workflow, and the name of one of its outputs.
Port = tuple[Any, str]


class Workflow(NipypeWorkflow):
    """A workflow with named inputs and outputs, whose steps are added and wired in one call."""

    def __init__(self, name: str, inputs: tuple[str, ...] = (), methods: str = ""):
        super().__init__(name.replace("+", "_"))
        self.paragraphs = [methods]
        self.returned: tuple[str, ...] = ()
        self.inputnode = Node(IdentityInterface(list(inputs) or ["unused"]), "inputnode")

    def given(self, *names: str) -> dict[str, Port]:
        """These inputs of the workflow, as keywords for `add`."""
        return {name: (self.inputnode, name) for name in names}

    def add(self, step: Any, name: str | None = None, /, **inputs: Any) -> Any:
        """Add an interface as the node `name`, or a workflow. A tuple among `inputs` is a `Port`; None is left out."""
        nested = isinstance(step, Workflow)
        node = step if nested else Node(step, name, run_without_submitting=not getattr(step, "heavy", False), mem_gb=2)
        self.add_nodes([node])
        self.paragraphs += step.paragraphs if nested else []
        constants = {field: value for field, value in inputs.items() if not isinstance(value, tuple | None)}
        for field, value in constants.items():
            setattr(step.inputnode.inputs if nested else node.inputs, field, value)
        if not nested and CONTENTS in node.inputs.get():  # Nipype itself knows a file by its size and date alone.
            setattr(node.inputs, CONTENTS, fingerprint(constants))
        for field, (source, output) in ((f, value) for f, value in inputs.items() if isinstance(value, tuple)):
            output = f"outputnode.{output}" if isinstance(source, Workflow) else output
            self.connect(source, output, node, f"inputnode.{field}" if nested else field)
        return node

    def gather(self, name: str, ports: list[Port]) -> Port:
        """The values of `ports` as one list."""
        return self.add(Merge(len(ports)), name, **{f"in{n}": port for n, port in enumerate(ports, 1)}), "out"

    def returns(self, **ports: Port) -> "Workflow":
        self.add(IdentityInterface(list(ports)), "outputnode", **ports)
        self.returned = tuple(ports)
        return self

    def methods(self) -> list[str]:
        """The methods text of the steps that were added, in order and each paragraph once."""
        return list(dict.fromkeys(" ".join(text.split()) for text in self.paragraphs if text))


def outputs(node: Any, *names: str) -> dict[str, Port]:
    """These outputs of a node or workflow, as keywords for `add` or `returns`."""
    return {name: (node, name) for name in names}
