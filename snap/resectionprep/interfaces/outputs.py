"""Stages that give results their final form and names."""

import os
from collections import defaultdict
from pathlib import Path
from typing import ClassVar
from unittest.mock import patch

import numpy as np

from resectionprep import derivatives
from resectionprep.cavity.supplied import checksum
from resectionprep.data import DATA
from resectionprep.imaging.conform import Source
from resectionprep.imaging.volume import Volume
from resectionprep.interfaces.base import stage
from resectionprep.summary import headline

# niworkflows indexes TemplateFlow's home on import, and would fill an empty one. The sink reads no template.
with patch.dict(os.environ, TEMPLATEFLOW_HOME=str(DATA / "template")):
    from niworkflows.interfaces.bids import DerivativesDataSink


class Sink(DerivativesDataSink):
    """Names a file inside its node's folder. The stock patterns drop `seg` and `label`, and lack our tables.

    Images stay uncompressed until they are published: the sink would spend seconds on gzip's highest level.
    """

    out_path_base = ""
    _always_run = False
    _default_dtypes: ClassVar[dict] = defaultdict(lambda: None)
    _config_entities = frozenset({*DerivativesDataSink._config_entities, *derivatives.ENTITIES})
    _file_patterns = (
        "sub-{subject}/ses-{session}/anat/sub-{subject}_ses-{session}"
        + "".join(f"[_{key}-{{{key}}}]" for key in derivatives.ENTITIES)
        + "_{suffix}{extension<.nii|.tsv|.h5>}",
    )


@stage(files=("file",), values=("metadata",))
def Export(result: Path, output: str, metadata: dict, source: Path, summary: dict | None = None) -> dict:
    """A result as users get it: an image stored like `source`, and a sidecar that carries the verdict."""
    if summary is not None:
        verdict = summary if output == "cavity" else {key: summary[key] for key in ("CavityFound", "Basis", "QC")}
        metadata = metadata | verdict | {"Summary": headline(summary)}
    if result.suffix != ".npy":
        return {"file": result, "metadata": metadata}
    volume = Volume.load(result)
    if derivatives.OUTPUTS[output]["suffix"] == "mask":
        metadata = metadata | {"VoxelChecksum": checksum(volume)}
    elif volume.data.dtype == np.float32:  # Steps of 1/256 compress well.
        np.divide(np.ceil(volume.data * 256, out=volume.data), 256, out=volume.data)
    return {"file": Source.open(source).write_like(volume, f"{output}.nii"), "metadata": metadata}


@stage(values=("summaries", "files", "others", "pages"))
def Collect(summaries: list[dict], files: list[str], others: list[dict], pages: dict) -> dict:
    """What a subject's graph leaves for publishing: the sinks' `files`, and by their place in the output folder
    each session's `others` and the subject's `pages`."""
    return {"summaries": summaries, "files": files, "others": others, "pages": pages}
