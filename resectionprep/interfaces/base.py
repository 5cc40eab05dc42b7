"""What all the interfaces share."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

from nipype.interfaces.base import BaseInterfaceInputSpec, SimpleInterface, TraitedSpec, isdefined, traits

from resectionprep.errors import UserError
from resectionprep.interfaces.traits import Affine, AnyFile, Image, Images

Given = SimpleNamespace
Outputs = TraitedSpec


class Inputs(BaseInterfaceInputSpec):
    checksum = traits.Str(desc="any text that changes when the stage must run again; Nipype goes by files' dates")


class ScanInputs(Inputs):
    image = Image("a T1w from Standardise")
    to_template = Affine("its affine to the template, from Locate")


class PairInputs(Inputs):
    postop = Image("the post-op T1w, from Standardise")
    to_template = Affine("its affine to the template, from Locate")
    preop = Image("the pre-op T1w, from Standardise", optional=True)
    to_preop = Affine("the rigid transform between the two, from Rigid", optional=True)


class Stage(SimpleInterface):
    """An interface whose traits read and write its files, so that `compute` deals in arrays and tables alone.

    Attributes
    ----------
    heavy
        Whether the stage is worth a cluster job of its own.
    kept
        Whether its outputs are kept in the output folder, to spare later runs the work. They must show no face.
    activity
        What a user is told that the job is doing, until this stage has ended.
    """

    heavy: ClassVar[bool] = False
    kept: ClassVar[bool] = False
    activity: ClassVar[str] = ""

    def compute(self, given: Given) -> dict[str, Any]:
        """The outputs by name, from the inputs' values. An input that is not set is None."""
        raise NotImplementedError

    @classmethod
    def apply(cls, **values: Any) -> SimpleNamespace:
        """Run the stage on values in memory, as part of a larger interface."""
        return SimpleNamespace(cls().compute(Given(cls()._read_inputs(), **values)))

    @staticmethod
    def placed(*paths: Path) -> dict[str, str]:
        """Files that were written under the relative paths that they are to have in the output folder."""
        return {path.as_posix(): str(path.absolute()) for path in paths}

    def _read_inputs(self) -> dict[str, Any]:
        values = dict.fromkeys(self.inputs.get())
        for name, value in self.inputs.get().items():
            if isdefined(value):
                kind = self.inputs.trait(name).handler
                values[name] = kind.read(value) if isinstance(kind, AnyFile | Images) else value
        return values

    def _run_interface(self, runtime: Any) -> Any:
        try:
            for name, value in self.compute(Given(self._read_inputs())).items():
                if value is not None:
                    kind = self._outputs().trait(name).handler
                    self._results[name] = kind.write(value, name) if isinstance(kind, AnyFile | Images) else value
        except (UserError, OSError, KeyboardInterrupt) as error:
            runtime.error = error  # Nipype passes on only the text of an exception, but it keeps the runtime whole.
            raise
        return runtime
