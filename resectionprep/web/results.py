"""What the result page shows and offers."""

import io
import zipfile
from pathlib import Path

from resectionprep.bids import derivatives
from resectionprep.qc import SessionResult
from resectionprep.remnants.table import read_table
from resectionprep.reports.content import section_content
from resectionprep.system.files import read_sidecar, sidecar_of, without_folders
from resectionprep.web.cases import DAMAGED, DONE, Case
from resectionprep.web.corrections import about, viewer_folder
from resectionprep.web.reviews import Review


def result(case: Case) -> SessionResult:
    return SessionResult.from_sidecar(read_sidecar(case.output("cavity")))


def content(case: Case) -> dict:
    return section_content("postop", result(case), [], *(read_table(case.output(n)) for n in ("volumes", "extent")))


def damage(case: Case) -> str | None:
    """Why a case cannot be shown, after its files were moved or spoilt; None if it can."""
    if case.status == DAMAGED:
        return case.error
    try:
        if case.status == DONE or case.results:
            needed = [sidecar_of(case.output("cavity")), case.output("volumes"), case.output("extent")]
            for path in (*needed, viewer_folder(case) / "box.json"):
                if not path.exists():
                    return f"{path.relative_to(case.folder)} is missing."
            result(case), about(case), Review.of(case)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return "One of the JSON files among its results cannot be read."
    return None


def names_files(case: Case) -> bool:
    """Whether the case's first results are from a release that wrote the names of the uploads into them."""
    sidecar = sidecar_of(case.output("cavity", case.original))
    return sidecar.exists() and b'"file:' in sidecar.read_bytes()


def shared_log(case: Case) -> bytes:
    """The job's log, with no folder of this computer and no upload's name in it."""
    text = case.said()
    for role, name in case.inputs.items():
        text = text.replace(str(case.input(role)), f"<{role}>").replace(Path(name).name, f"<{role}>")
    return without_folders(text).encode()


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
    """Both sets of results, the review and any unmeasured correction. The scans, which hold the face, stay out."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as packed:
        for path in sorted(
            [*case.original.rglob("*"), *case.corrected.rglob("*"), case.review, case.ratings, case.draft]
        ):
            if path.is_file() and path.suffix not in (".lock", ".zip"):
                packed.write(path, path.relative_to(case.folder))
    buffer.seek(0)
    return buffer
