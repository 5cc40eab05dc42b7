"""What the result page shows and offers."""

import io
import json
import zipfile
from pathlib import Path

from resectionprep import derivatives
from resectionprep.remnants.table import read_table
from resectionprep.reports.content import section_content
from resectionprep.web.cases import Case

RATINGS = {"good": "Good", "minor errors": "Minor errors", "unusable": "Unusable"}


def summary(case: Case) -> dict:
    return derivatives.facts(case.output("cavity"))


def content(case: Case) -> dict:
    return section_content("postop", summary(case), [], *(read_table(case.output(n)) for n in ("volumes", "extent")))


def shown(case: Case) -> str:
    return "corrected" if case.corrected.exists() else "original"


def review(case: Case) -> dict:
    return json.loads(case.review.read_bytes()) if case.review.exists() else {}


def downloads(case: Case) -> dict[str, tuple[str, Path, str]]:
    """By key: the title, the file, and the name that it is saved under."""
    report = (case.results or case.original) / f"sub-{case.label}"
    files = {
        "pdf": ("Download PDF", report.with_suffix(".pdf")),
        "tsv": ("Table (TSV)", case.output("volumes")),
        "mask": ("Cavity mask", case.output("cavity")),
        "removed": ("Mask on the pre-op scan", case.output("removed")),
        "html": ("HTML report", report.with_suffix(".html")),
    }
    offered = {key: (title, path, path.name) for key, (title, path) in files.items() if path.exists()}
    if case.corrected.exists():
        name = derivatives.stem(case.label, "postop", "cavity", desc="original") + ".nii.gz"
        title = "Uploaded mask" if "mask" in case.inputs else "Automatic mask"
        offered["original"] = title, case.output("cavity", case.original), name
    return offered


def archive(case: Case) -> io.BytesIO:
    """Both sets of results and the review. The scans, which hold the face, stay out."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as packed:
        for path in sorted([*case.original.rglob("*"), *case.corrected.rglob("*"), case.review]):
            if path.is_file() and path.suffix != ".lock":
                packed.write(path, path.relative_to(case.folder))
    buffer.seek(0)
    return buffer
