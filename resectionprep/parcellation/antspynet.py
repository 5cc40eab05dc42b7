"""The paper's own parcellation: ANTsPyNet's DKT labelling, version 0, which has the hippocampus."""

import tempfile
from pathlib import Path

import numpy as np

from resectionprep.errors import MissingInputError
from resectionprep.imaging.itk import ants_scratch, to_ants
from resectionprep.imaging.resampling import downsample, resample_labels
from resectionprep.imaging.volume import Grid, Volume
from resectionprep.parcellation.regions import adopt
from resectionprep.system.files import locked

FILES = (
    "brainExtractionRobustT1.h5",
    "dktOuterWithSpatialPriors.h5",
    "dktInner.h5",
    "S_template3.nii.gz",
    "priorDktLabels.nii.gz",
    "croppedMni152.nii.gz",
)


def missing(folder: Path) -> list[str]:
    return [name for name in FILES if not (folder / name).is_file() or not (folder / name).stat().st_size]


def require(folder: Path) -> None:
    """ANTsPyNet would silently download what is missing."""
    if names := missing(folder):
        raise MissingInputError(
            f"{folder} lacks ANTsPyNet's {', '.join(names)}. Copy them there, or add --antspynet-download "
            "on a machine with a network."
        )


def download(folder: Path) -> None:
    """Fetch the missing files. One job does it while the others wait, and a file appears only when whole."""
    if not missing(folder):
        return
    import antspynet

    with locked(folder / ".download.lock"), tempfile.TemporaryDirectory(dir=folder) as partial:
        antspynet.set_antsxnet_cache_directory(partial)
        for name in missing(folder):
            fetch = antspynet.get_pretrained_network if name.endswith(".h5") else antspynet.get_antsxnet_data
            try:
                Path(fetch(name.split(".")[0])).replace(folder / name)
            except Exception as error:  # Keras reports a failed download as a bare Exception.
                raise MissingInputError(f"ANTsPyNet's {name} could not be downloaded: {error}") from error


def parcellate(scan: Volume, grid: Grid, folder: Path) -> Volume:
    """ANTsPyNet's labels for `scan`, as our regions on `grid`. It has no cerebral white matter."""
    require(folder)
    import antspynet

    antspynet.set_antsxnet_cache_directory(str(folder.absolute()))
    directions = scan.affine[:3, :3] / scan.grid.spacing_mm
    if not np.allclose(directions.T @ directions, np.eye(3), atol=1e-4):  # ITK cannot hold a shear.
        scan = downsample(scan, Grid.around(scan.grid.corners(), 1.0))
    with ants_scratch():
        labels = antspynet.desikan_killiany_tourville_labeling(to_ants(scan), version=0)
    return resample_labels(adopt(scan.with_data(labels.numpy())), grid)
