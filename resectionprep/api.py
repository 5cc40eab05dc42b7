"""resectionprep from Python.

`process_scan` does all that the BIDS-App does, on loose files. `find_cavity`, `parcellate` and `remnant_table` each do
one step, take paths or nibabel images, and leave no file behind. Bad input raises a `resectionprep.errors.UserError`
that names the file and the cause. The calls change the working directory as they run, so use processes, not threads, to
run several at once.
"""

import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.spatialimages import SpatialImage

from resectionprep.bids import derivatives
from resectionprep.bids.options import take_keywords
from resectionprep.bids.records import Record
from resectionprep.bids.settings import Execution, Settings
from resectionprep.cavity.clicks import Click
from resectionprep.errors import UsageError
from resectionprep.qc import SessionResult
from resectionprep.remnants.table import read_table
from resectionprep.runner.events import Listener
from resectionprep.runner.loose import run_loose
from resectionprep.system.files import read_sidecar, require_file
from resectionprep.system.resources import limit_threads

type ImageLike = Path | str | SpatialImage


class QualityWarning(UserWarning):
    """Quality control doubts a result, or no cavity was found."""


@dataclass(frozen=True)
class Result:
    """What `process_scan` returns.

    Attributes
    ----------
    session
        The cavity's volume and side, the verdict of quality control, and whether the numbers are `usable`.
    summary
        The same as the mask's JSON sidecar has it.
    table
        The remnant table; None with ``segment_only``.
    mask, report, pdf
        The files of the cavity's mask and of the two reports.
    """

    session: SessionResult
    summary: dict
    table: pd.DataFrame | None
    mask: Path
    report: Path
    pdf: Path


def process_scan(
    postop: Path | str,
    out_dir: Path | str,
    *,
    preop: Path | str | None = None,
    mask: Path | str | None = None,
    inside: Sequence[Sequence[float]] = (),
    outside: Sequence[Sequence[float]] = (),
    participant_label: str | None = None,
    freesurfer_labels: Path | str | None = None,
    on_event: Listener = lambda _: None,
    **options: Any,
) -> Result:
    """Process one patient's scans, and write the BIDS-App's outputs.

    Parameters
    ----------
    postop, preop
        T1w scans after and before surgery: NIfTI or MGZ files, or DICOM folders or zips.
    out_dir
        Where the results go.
    mask
        Your own mask of the cavity, to use in place of the networks'.
    inside, outside
        Clicks that mend the outline: points (x, y, z), in the post-op scan's RAS millimetres, in parts of the cavity
        that it misses and in parts of it that are no cavity.
    participant_label
        For the file names; by default ``01``.
    freesurfer_labels
        ``aparc.DKTatlas+aseg.mgz`` of the pre-op scan, to use in place of the built-in regions.
    on_event
        Is called with each event of `resectionprep.runner.events` as the work goes on.
    **options
        The other options of ``resectionprep-scan``, with underscores.
    """
    given = {"postop": postop, "preop": preop, "mask": mask, "labels": freesurfer_labels}
    files, out = {role: Path(path).absolute() for role, path in given.items() if path}, Path(out_dir).resolve()
    settings, execution = (
        Settings(out, **take_keywords(Settings, options)),
        Execution(**take_keywords(Execution, options)),
    )
    if options:
        raise UsageError(f"The option {next(iter(options))} is unknown. See resectionprep-scan --help.")
    clicks = (*(Click.at(point, True) for point in inside), *(Click.at(point, False) for point in outside))
    label = run_loose(files, clicks, participant_label, settings, execution, on_event)
    cavity, volumes = (derivatives.path_of(out, label, "postop", output) for output in ("cavity", "volumes"))
    table, page, summary = (
        read_table(volumes) if volumes.exists() else None,
        Record(out, label).page,
        read_sidecar(cavity),
    )
    return Result(SessionResult.from_sidecar(summary), summary, table, cavity, page, page.with_suffix(".pdf"))


@contextmanager
def _outputs_of(name: str, **images: ImageLike | None) -> Iterator[Any]:
    """Run one of `resectionprep.interfaces` in a temporary folder, which lasts as long as the block."""
    limit_threads()
    from resectionprep import interfaces

    with tempfile.TemporaryDirectory(prefix="resectionprep-") as folder:
        files = {role: Path(image).absolute() for role, image in images.items() if isinstance(image, Path | str)}
        for role, image in images.items():
            if isinstance(image, SpatialImage):
                files[role], data = Path(folder, f"{role}.nii"), np.asanyarray(image.dataobj)
                nib.Nifti1Image(data, image.affine, image.header, dtype=data.dtype).to_filename(files[role])
        for path in files.values():
            require_file(path)
        yield getattr(interfaces, name)(**files).run(cwd=folder).outputs


def _in_memory(path: str) -> nib.Nifti1Image:
    image = nib.load(path, mmap=False)
    return nib.Nifti1Image(np.asanyarray(image.dataobj), image.affine, image.header)


def find_cavity(postop: ImageLike, preop: ImageLike | None = None) -> nib.Nifti1Image:
    """Find the resection cavity on a post-operative T1w.

    Parameters
    ----------
    postop
        The scan after surgery.
    preop
        The same person's T1w before surgery, which makes the outline surer.

    Returns
    -------
    nibabel.Nifti1Image
        A mask with the shape and affine of `postop`: 1 inside the cavity. Its ``extra["result"]`` is a `SessionResult`.

    Warns
    -----
    QualityWarning
        If no cavity was found, or a quality check did not pass.
    """
    with _outputs_of("FindCavity", postop=postop, preop=preop) as outputs:
        mask, result = _in_memory(outputs.mask), SessionResult.from_sidecar(read_sidecar(Path(outputs.result)))
    if result.warnings or not result.usable:
        warnings.warn(" ".join([f"{result.headline}.", *result.warnings]), QualityWarning, stacklevel=2)
    mask.extra["result"] = result
    return mask


def parcellate(t1w: ImageLike) -> nib.Nifti1Image:
    """Label the DKT regions of a T1w that has no cavity, such as a pre-operative one.

    Returns
    -------
    nibabel.Nifti1Image
        Labels in FreeSurfer's numbering, with the shape and affine of `t1w`.
    """
    with _outputs_of("Parcellate", t1w=t1w) as outputs:
        return _in_memory(outputs.labels)


def remnant_table(labels: ImageLike, removed: ImageLike) -> pd.DataFrame:
    """Count how much of each DKT region was removed.

    Parameters
    ----------
    labels
        The regions of a pre-op scan, from `parcellate`, FreeSurfer or FastSurfer.
    removed
        A binary mask of the removed tissue in the space of that scan, on any grid. Nothing is registered here, so the
        post-op mask of `find_cavity` will not do: `process_scan` goes from that to the table.

    Returns
    -------
    pandas.DataFrame
        The remnant table, with NaN for what is not known.
    """
    with _outputs_of("RemnantTable", labels=labels, removed=removed) as outputs:
        return read_table(Path(outputs.table))
