"""What a case's page says and offers."""

import io
import zipfile
from pathlib import Path

import pandas as pd

from resectionprep.bids import derivatives, review
from resectionprep.bids.members import Member
from resectionprep.bids.ratings import COLUMNS
from resectionprep.reports.content import section_content
from resectionprep.system.tables import table_text
from resectionprep.web.study import Session, Study


def content(session: Session) -> dict:
    member = Member(session.study.out_dir, session.label, session.name, session.result, "")
    return section_content(session.name, session.result, [], member.table("volumes"), member.table("extent"))


def outdated(session: Session) -> bool:
    """Whether the files hold other numbers than the latest mask and rating call for."""
    return session.unmeasured or session.result.status != session.stored.status


def names_files(session: Session) -> bool:
    """Whether the results are from a release that wrote the names of uploads into them."""
    return session.sidecar["Sources"][0].startswith("file:")


def downloads(session: Session) -> dict[str, tuple[str, Path, str]]:
    """By key: the title, the file, and the name that it is saved under."""
    report = session.study.out_dir / f"sub-{session.label}"
    files = {
        "pdf": ("Download PDF", report.with_suffix(".pdf")),
        "tsv": ("Table (TSV)", session.path("volumes")),
        "mask": ("Cavity mask", session.path("cavity")),
        "removed": ("Mask on the pre-op scan", session.path("removed")),
        "html": ("HTML report", report.with_suffix(".html")),
    }
    offered = {key: (title, path, path.name) for key, (title, path) in files.items() if path.exists()}
    if session.corrections and (first := review.first_of(session.cavity)).exists():
        name = derivatives.stem(session.label, session.name, "cavity", desc="original") + ".nii.gz"
        offered["original"] = "Mask before corrections", first, name
    return offered


def archive(study: Study, label: str, sessions: list[Session]) -> io.BytesIO:
    """A subject's results, corrections and ratings. The scans, which hold the face, stay out."""
    buffer, own = io.BytesIO(), f"sub-{label}"
    patterns = ("dataset_description.json", "seg-*", f"{own}.*", f"{own}/**/*", f"{derivatives.REVIEW}/**/{own}/**/*")
    rows = [
        (own, session.name, one.rating, one.comment, one.reviewer, one.mask)
        for session in sessions
        for one in session.reviews
    ]
    with zipfile.ZipFile(buffer, "w") as packed:
        for path in sorted(path for pattern in patterns for path in study.out_dir.glob(pattern) if path.is_file()):
            packed.write(path, path.relative_to(study.out_dir))
        packed.writestr(f"{derivatives.REVIEW}/reviews.tsv", table_text(pd.DataFrame(rows, columns=COLUMNS)))
    buffer.seek(0)
    return buffer
