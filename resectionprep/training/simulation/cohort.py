"""A cohort's results with no scans behind them, for trying the group level on outcomes whose cause is known."""

from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep import __version__, qc
from resectionprep.bids import derivatives
from resectionprep.bids.records import Record
from resectionprep.cavity.supplied import checksum
from resectionprep.imaging.masks import on_grid
from resectionprep.imaging.resampling import resample
from resectionprep.imaging.template import FINE, shipped_template, template_labels
from resectionprep.imaging.volume import Volume
from resectionprep.registration.mni import GRID
from resectionprep.remnants import surgical
from resectionprep.remnants.table import label_volumes, remnant_table
from resectionprep.system.files import sidecar_of, write_json
from resectionprep.system.tables import write_table
from resectionprep.training.simulation.head import Head
from resectionprep.training.simulation.operations import plan

OPERATIONS = {"temporal_lobectomy": 0.7, "amygdalohippocampectomy": 0.12, "lesionectomy": 0.1, "lobectomy": 0.08}


def _write_results(out_dir: Path, label: str, removed: Volume, scratch: Path) -> None:
    labels, nothing = template_labels(), removed.with_data(np.zeros_like(removed.data))
    result = qc.SessionResult.judge(removed, removed, np.eye(4), {}, "networks, preop seen")
    table = remnant_table(*label_volumes(labels, removed), result)
    halves = surgical.hemispheres(labels, removed, nothing, np.eye(4), table)
    made = {"cavity": removed, "removed": removed, "template_removed": on_grid(removed, GRID), "volumes": table}
    made |= {"surgical": surgical.surgical_table(halves, result)}
    made |= {"extent": surgical.extent_table(halves, table, 0, np.eye(4), result)}
    files = {Record(out_dir, label).page: write_json(scratch / "page", "There is no scan to show.")}
    for output, content in made.items():
        target, about = derivatives.path_of(out_dir, label, "postop", output), result.to_sidecar()
        if isinstance(content, Volume):
            files[target], about["VoxelChecksum"] = content.save(scratch / f"{output}.nii"), checksum(content)
        else:
            files[target] = write_table(content, scratch / f"{output}.tsv")
        files[sidecar_of(target)] = write_json(scratch / f"{output}.json", about | {"Origin": "registration"})
    Record(out_dir, label).publish(files, [], {"Sessions": {"postop": {}}, "Version": __version__})


def write_cohort(root: Path, count: int, rng: np.random.Generator) -> None:
    """Operations on the template: an empty data set `root`/bids, and its results in `root`/out."""
    head = Head.of(resample(shipped_template().head, FINE), template_labels())
    write_json(root / "bids/dataset_description.json", {"Name": "Simulated", "BIDSVersion": "1.10.0"})
    derivatives.describe(root / "out", {"raw": root / "bids"})
    for label in (f"{number:03}" for number in range(1, count + 1)):
        (site,) = plan(head, str(rng.choice(list(OPERATIONS), p=list(OPERATIONS.values()))), rng)
        removed = on_grid(site.margin.with_data(site.margin.data > 0), FINE)
        (root / f"bids/sub-{label}").mkdir()
        _write_results(
            root / "out", label, removed.with_data(removed.data & (template_labels().data > 0)), root / "tmp"
        )


def planted(cause: pd.Series, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Whether each patient is free of seizures, where the log odds rise by `strength` for each SD of the `cause`."""
    return (strength * (cause - cause.mean()) / cause.std()).to_numpy() + 0.3 + rng.logistic(size=len(cause)) > 0
