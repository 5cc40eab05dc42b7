"""Writing the group level's files."""

import base64
import logging
from collections import Counter
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from resectionprep.bids import derivatives
from resectionprep.bids.dataset import Selection
from resectionprep.bids.members import ORDER, Member, members_in_order
from resectionprep.data import MNI
from resectionprep.errors import MissingInputError, NothingMatchedError
from resectionprep.group.frequency import frequency
from resectionprep.group.tables import long_table, wide_table
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.reports import page, pictures
from resectionprep.reports.planes import AXIAL, Plane
from resectionprep.system.files import atomic, sidecar_of, write_json, write_text
from resectionprep.system.tables import write_table

log = logging.getLogger(__name__)


def _map_picture(title: str, shares: Volume, count: int) -> pictures.Picture:
    def paint(axes: Axes, plane: Plane) -> None:
        pictures.paint_scan(axes, plane, sample(shipped_template().head, plane.points))
        values = np.ma.masked_less(sample(shares, plane.points, order=0), 1e-6)
        axes.imshow(values.T, cmap="autumn", origin="lower", vmin=0, vmax=shares.data.max(), alpha=0.8)

    planes = [Plane.through(np.array([0, 0, z]), AXIAL, np.eye(4)) for z in (-40, -26, -14, 5, 25, 50)]
    caption = f"From red, the rarest, to yellow, {shares.data.max():.0%} of {count} patients."
    return pictures.draw(title, caption, [planes], paint)


def _thumbnail(member: Member) -> str | None:
    path = derivatives.thumbnail(member.out_dir, member.label, member.session)
    return base64.b64encode(path.read_bytes()).decode() if member.processed and path.exists() else None


def _report(cohort: list[Member]) -> None:
    """Log who has no numbers and why, and ask for the order of sessions where that is unknown."""
    for member in cohort:
        if not member.processed:
            log.warning("sub-%s: %s. %s", member.label, member.status, member.remark)
        elif member.result.usable and member.result.side not in ("left", "right"):
            log.warning("sub-%s ses-%s has no one side, so no ipsi_ or contra_ values", member.label, member.session)
    if unordered := [f"sub-{member.label} ses-{member.session}" for member in cohort if not member.ordered]:
        raise NothingMatchedError(
            f"It is not known which post-op session came first: {', '.join(unordered)}. These patients are n/a in the "
            "table of patients, and not in the maps. Give each session an acq_time in the subject's sessions.tsv, "
            "or list the sessions in order of time after --postop-session."
        )


def write_group(bids_dir: Path, out_dir: Path, labels: list[str], selection: Selection, estimated: bool) -> None:
    if not (out_dir / "dataset_description.json").exists():
        raise MissingInputError(f"{out_dir} has no results: run the participant level first.")
    derivatives.require_ours(out_dir)
    derivatives.ignore_extras(out_dir)
    cohort = [member for label in labels for member in members_in_order(bids_dir, out_dir, label, selection)]
    write_table(long_table(cohort), out_dir / "group_seg-DKT_desc-remnant_volumes.tsv")
    write_table(wide_table(cohort, estimated), out_dir / "group_seg-DKT_desc-patients_volumes.tsv")

    found, drawn = frequency(cohort), []
    unmapped = [f"sub-{label}" for label in labels if f"sub-{label}" not in found.registration]
    for desc, title, shares in (
        ("frequency", "Resection frequency", found.plain),
        ("frequencyleft", "Resection frequency, with right-sided operations flipped to the left", found.flipped),
    ):
        path = out_dir / f"group_space-{MNI}_label-resection_desc-{desc}_probseg.nii.gz"
        with atomic(path) as partial:
            shares.save(partial)
        write_json(sidecar_of(path), {"Description": title, "Included": found.registration, "LeftOut": unmapped})
        drawn += [_map_picture(title, shares, len(found.registration))] if found.registration else []

    listed = sorted(cohort, key=lambda member: ORDER.index(member.status))
    counts = Counter(member.status for member in listed)
    rows = [(member, _thumbnail(member)) for member in listed]
    affine = sum(kind == "affine" for kind in found.registration.values())
    html = page.render(
        "reports/group.html", rows=rows, counts=counts.items(), pictures=drawn, unmapped=unmapped, affine=affine
    )
    write_text(out_dir / "group.html", html)
    log.info("%s. See %s", ", ".join(f"{count} {status}" for status, count in counts.items()), out_dir / "group.html")
    _report(listed)
