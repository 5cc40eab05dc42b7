"""Turns a typed function into a Nipype interface."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nipype.interfaces.base import (
    BaseInterfaceInputSpec,
    File,
    SimpleInterface,
    TraitedSpec,
    isdefined,
    traits,
)

CONTENTS = "contents"


def stage(
    *, files: tuple[str, ...] = (), values: tuple[str, ...] = (), heavy: bool = False
) -> Callable[[Callable[..., dict]], type]:
    """Make a `SimpleInterface` of a function that runs in its node's folder and returns its outputs by name.

    Parameters become inputs, mandatory unless they have a default. Those annotated `Path` are files, so a
    change to one reruns the node. `files` and `values` name the outputs. Only a `heavy` stage is worth a cluster job.
    One more input, `CONTENTS`, is for a checksum of the user's files, and is not passed on.
    """

    def build(function: Callable[..., dict]) -> type:
        parameters = inspect.signature(function).parameters
        paths = {name for name, parameter in parameters.items() if parameter.annotation in (Path, Path | None)}
        inputs = {CONTENTS: traits.Str()}
        for name, parameter in parameters.items():
            required = {"mandatory": parameter.default is parameter.empty}
            inputs[name] = File(exists=True, **required) if name in paths else traits.Any(**required)
        outputs = {name: File(exists=True) for name in files} | {name: traits.Any() for name in values}

        def run(self: SimpleInterface, runtime: Any) -> Any:
            given = {name: value for name, value in self.inputs.get().items() if isdefined(value) and name != CONTENTS}
            results = function(**{name: Path(value) if name in paths else value for name, value in given.items()})
            self._results = {k: str(Path(v).absolute()) if k in files else v for k, v in results.items()}
            return runtime

        members = {
            "input_spec": type(BaseInterfaceInputSpec)("Inputs", (BaseInterfaceInputSpec,), inputs),
            "output_spec": type(TraitedSpec)("Outputs", (TraitedSpec,), outputs),
        }
        # Nipype pickles interfaces, and pickle finds a class by its module and qualified name.
        for name, spec in members.items():
            spec.__module__, spec.__qualname__ = function.__module__, f"{function.__name__}.{name}"
        about = {"__module__": function.__module__, "__doc__": function.__doc__, "_run_interface": run, "heavy": heavy}
        return type(function.__name__, (SimpleInterface,), members | about)

    return build
