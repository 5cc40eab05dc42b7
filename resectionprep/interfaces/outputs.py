"""The stage that gives a result its final form, name and sidecar."""

from pathlib import Path

import numpy as np
from nipype.interfaces.base import File, InputMultiObject, traits

from resectionprep.bids.derivatives import OUTPUTS
from resectionprep.cavity.supplied import checksum
from resectionprep.imaging.conform import Source
from resectionprep.interfaces.base import Given, Inputs, Outputs, Stage
from resectionprep.interfaces.traits import AnyFile, Image, Result, files
from resectionprep.system.files import sidecar_of, write_json


class Export(Stage):
    """Prepare one of the declared outputs for publishing.

    Connectome pipelines read images without their sidecars, so those that would pass for the patient's anatomy after a
    wrong or missed cavity are left out unless the result is usable.
    """

    class input_spec(Inputs):
        output = traits.Enum(*OUTPUTS, mandatory=True, desc="which output this is")
        made = InputMultiObject(
            File(exists=True), desc="the file, or a transform and its inverse; none if it could not be made"
        )
        place = traits.Str(mandatory=True, hash_files=False, desc="its path in the output folder")
        like = AnyFile("the file whose axis order and header an image gets", optional=True)
        metadata = traits.Dict(mandatory=True, desc="entries for the sidecar")
        result = Result("the session's result, whose verdict the sidecar repeats", optional=True)

    class output_spec(Outputs):
        files = files("the file and its sidecar")

    def compute(self, given: Given) -> dict:
        declared, sidecar = OUTPUTS[given.output], dict(given.metadata)
        if not given.made or (given.result and not given.result.usable and "usable" in declared.get("needs", ())):
            return {"files": {}}
        sidecar |= given.result.to_sidecar(whole=given.output == "cavity") if given.result else {}
        made = given.made[declared.get("inverse", 0)]
        if declared["extension"] == ".nii.gz":
            image = Image("").read(made)
            if declared["suffix"] == "mask":
                sidecar["VoxelChecksum"] = checksum(image)
            elif image.data.dtype == np.float32:  # Steps of 1/256 compress well.
                np.divide(np.ceil(image.data * 256, out=image.data), 256, out=image.data)
            name = f"{given.output}.nii"
            made = str(Source.open(given.like).write_like(image, name) if given.like else image.save(name))
        return {"files": {given.place: made} | self.placed(write_json(sidecar_of(Path(given.place)), sidecar))}
