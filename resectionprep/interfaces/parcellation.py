"""Stages that label the pre-op anatomy, seen or estimated."""

from pathlib import Path

import numpy as np

from resectionprep.data import DATA
from resectionprep.imaging.conform import Source
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.interfaces.base import stage
from resectionprep.networks.folder import Network
from resectionprep.parcellation import antspynet, builtin, freesurfer
from resectionprep.parcellation.normalisation import warp_to_template
from resectionprep.remnants.estimate import restore


@stage(files=("labels", "brain", "grey"))
def Parcellate(image: Path, source: Path, to_template: Path, weights: Path) -> dict:
    grid = Source.open(source).grid
    found = builtin.parcellate(Volume.load(image), np.loadtxt(to_template), grid, Network.of(weights))
    return {name: getattr(found, name).save(f"{name}.nii") for name in ("labels", "brain", "grey")}


@stage(files=("labels",))
def ANTsPyNetLabels(image: Path, source: Path, files: list[str]) -> dict:
    labels = antspynet.parcellate(Volume.load(image), Source.open(source).grid, Path(files[0]).parent)
    return {"labels": labels.save("labels.nii")}


@stage(files=("labels",))
def FreeSurferLabels(image: Path, source: Path, given: Path) -> dict:
    labels = freesurfer.import_labels(given, Volume.load(image), Source.open(source).grid)
    return {"labels": labels.save("labels.nii")}


@stage(files=("labels",))
def DropCavity(labels: Path, cavity: Path) -> dict:
    """An earlier operation's cavity holds no tissue, whatever a parcellator made of it."""
    given = Volume.load(labels)
    return {"labels": given.with_data(given.data * (Volume.load(cavity).data == 0)).save("labels.nii")}


@stage(files=("image",))
def Restore(image: Path, cavity: Path, to_template: Path) -> dict:
    restored = restore(Volume.load(image), Volume.load(cavity), np.loadtxt(to_template), shipped_template())
    return {"image": restored.save("restored.nii")}


@stage(files=("warp",))
def WarpToTemplate(labels: Path, to_template: Path) -> dict:
    warp = warp_to_template(Volume.load(labels), np.loadtxt(to_template), Volume.load(DATA / "template/dseg.nii.gz"))
    return {"warp": warp.save(Path("to_template.npz"))}
