"""Stages that label the pre-op anatomy, seen or estimated."""

from pathlib import Path

import numpy as np

from resectionprep.imaging.conform import Source
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.interfaces.base import stage
from resectionprep.networks.folder import Network
from resectionprep.parcellation import antspynet, builtin, freesurfer
from resectionprep.parcellation.normalisation import warp_to_template
from resectionprep.remnants.estimate import restore


@stage(files=("labels", "brain", "grey"), heavy=True)
def Parcellate(image: Path, source: Path, to_template: Path) -> dict:
    grid = Source.open(source).grid
    found = builtin.parcellate(Volume.load(image), np.loadtxt(to_template), grid, Network.of(builtin.WEIGHTS))
    return {name: getattr(found, name).save(f"{name}.npy") for name in ("labels", "brain", "grey")}


@stage(files=("labels",), heavy=True)
def ANTsPyNetLabels(image: Path, source: Path, files: list[Path]) -> dict:
    labels = antspynet.parcellate(Volume.load(image), Source.open(source).grid, files[0].parent)
    return {"labels": labels.save("labels.npy")}


@stage(files=("labels",))
def FreeSurferLabels(image: Path, source: Path, given: Path) -> dict:
    labels = freesurfer.import_labels(given, Volume.load(image), Source.open(source).grid)
    return {"labels": labels.save("labels.npy")}


@stage(files=("labels",))
def DropCavity(labels: Path, cavity: Path) -> dict:
    """An earlier operation's cavity holds no tissue, whatever a parcellator made of it."""
    given = Volume.load(labels)
    return {"labels": given.with_data(given.data * (Volume.load(cavity).data == 0)).save("labels.npy")}


@stage(files=("image",), heavy=True)
def Restore(image: Path, cavity: Path, to_template: Path) -> dict:
    restored = restore(Volume.load(image), Volume.load(cavity), np.loadtxt(to_template), shipped_template())
    return {"image": restored.save("restored.npy")}


@stage(files=("warp",), heavy=True)
def WarpToTemplate(labels: Path, to_template: Path, cavity: Path | None = None) -> dict:
    warp = warp_to_template(Volume.load(labels), np.loadtxt(to_template), Volume.load(cavity) if cavity else None)
    return {"warp": warp.save(Path("to_template.npz"))}
