"""The list of cases. It reads only small files, so that it is quick for a large cohort."""

from collections.abc import Iterator

from resectionprep import qc
from resectionprep.bids.members import MISSING, ORDER
from resectionprep.bids.records import FAILED, NO_POSTOP, Record
from resectionprep.errors import UserError
from resectionprep.qc.review import UNUSABLE, reviews_of, worst_rating
from resectionprep.web.study import Session, Study, key_of

DAMAGE = (UserError, OSError, ValueError, LookupError, TypeError, AttributeError)
_QC_MARKS = {qc.FAIL: "QC failed", qc.WARN: "QC warning", qc.NO_CAVITY: "no cavity"}


def _of_session(session: Session) -> dict:
    result, rating = session.result, worst_rating(reviews_of(session.reviews, [session.mask_checksum]))
    marks = {
        "rejected" if rating == UNUSABLE else rating or "unchecked": True,
        _QC_MARKS.get(result.qc_status, ""): result.qc_status in _QC_MARKS,
        "estimated": result.estimated,
        "corrected": bool(session.corrections) or result.drawn_by_user,
        "to update": session.behind,
    }
    return {
        "key": key_of(session.label, session.name),
        "session": session.name,
        "text": result.headline,
        "volume": result.volume_mm3,
        "marks": [mark for mark, applies in marks.items() if applies],
        "doubt": len(ORDER) - ORDER.index(result.status) + len(result.warnings) / 100,
    }


def _without_result(label: str, mark: str, text: str, status: str) -> dict:
    return {"key": key_of(label), "text": text, "marks": [mark], "doubt": len(ORDER) - ORDER.index(status)}


def rows(study: Study, label: str) -> Iterator[dict]:
    """One for each post-op session of a subject, or one that says why it has no results."""
    try:
        if found := [_of_session(session) for session in study.sessions(label)]:
            yield from found
        elif (entry := Record(study.out_dir, label).read()).get("Status") == NO_POSTOP:
            yield _without_result(label, NO_POSTOP, "", NO_POSTOP)
        elif "Error" in entry:
            yield _without_result(label, FAILED, entry["Error"], FAILED)
        else:
            yield _without_result(label, "not processed", "", MISSING)
    except DAMAGE as error:
        yield _without_result(label, "damaged", damage_text(error), FAILED)


def damage_text(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else "One of the files of its results is missing or damaged."
