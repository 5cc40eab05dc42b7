"""Making a model folder of the networks that Arnold et al. (2022) published."""

import logging
from pathlib import Path

from resectionprep.cavity.encoding import VIEWS
from resectionprep.cavity.published import SLICING
from resectionprep.networks.deepresection import read_published
from resectionprep.networks.efficientnet import EfficientUNet
from resectionprep.networks.folder import save_network
from resectionprep.system.files import digest, require_file
from resectionprep.training.centre.destination import Destination

log = logging.getLogger(__name__)


def import_published(folder: Path, model_dir: Path) -> None:
    """From `model_axial.h5`, `model_coronal.h5` and `model_sagittal.h5` in a `folder`."""
    files = {view: folder / f"model_{view}.h5" for view in VIEWS}
    for file in files.values():
        require_file(file)
    destination = Destination(
        model_dir, {"imported": {view: digest(file) for view, file in files.items()}}, "model.json"
    )
    with destination.held():
        if not destination.finished:
            staged = destination.work / "networks"
            for view, file in files.items():
                save_network(staged, view, EfficientUNet(), read_published(file), [])
            destination.adopt(staged, **SLICING)
    log.info("Use the networks with --cavity-model %s", model_dir)
