"""`review/reviews.tsv`: the ratings and comments, from the app or typed in a spreadsheet."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import pandas as pd

from resectionprep.bids.derivatives import REVIEW, path_of
from resectionprep.bids.records import Record
from resectionprep.errors import BadDataError
from resectionprep.qc.review import RATINGS, Review
from resectionprep.system.files import digest, locked, read_sidecar
from resectionprep.system.tables import Row, is_missing, read_subject_rows, write_table

COLUMNS = ("participant_id", "session", "rating", "comment", "reviewer", "mask_sha256")


def table_of(out_dir: Path) -> Path:
    return out_dir / REVIEW / "reviews.tsv"


def _rows(path: Path) -> list[Row]:
    """The table's rows in standard form, with any further columns. A bad row is refused, so no rejection is missed."""
    rows = []
    for line, label, cells in read_subject_rows(path, ("rating",)) if path.exists() else ():
        row = dict.fromkeys(COLUMNS, "") | {"participant_id": f"sub-{label}"}
        row |= {name: "" if is_missing(cell) else re.sub(r"^'(?=[=+\-@])", "", cell) for name, cell in cells.items()}
        row["session"], row["mask_sha256"] = re.sub(r"(?i)^ses-", "", row["session"]), row["mask_sha256"].lower()
        row["rating"] = re.sub(r"[\s_-]+", " ", row["rating"].lower())
        if row["rating"] not in ("", *RATINGS):
            raise BadDataError(f"{path}, line {line}: the rating {cells['rating']!r} is none of {', '.join(RATINGS)}.")
        if not re.fullmatch(r"([0-9a-f]{64})?", row["mask_sha256"]):
            raise BadDataError(f"{path}, line {line}: mask_sha256 must be empty, or 64 hexadecimal digits.")
        rows.append(row)
    return rows


@lru_cache(maxsize=4)
def _by_subject(path: Path, _digest: str) -> dict[str, list[tuple[str, Review]]]:
    found = defaultdict(list)
    for row in _rows(path):
        review = Review(row["rating"], row["comment"], row["reviewer"], row["mask_sha256"])
        found[row["participant_id"].removeprefix("sub-")].append((row["session"], review))
    return dict(found)


def _listed(out_dir: Path) -> dict[str, list[tuple[str, Review]]]:
    return _by_subject(path, digest(path)) if (path := table_of(out_dir)).exists() else {}


def require_known(out_dir: Path, data_set: Path) -> None:
    """Refuse rows for a subject or session that does not exist, as when a spreadsheet has turned 01 into 1."""
    for label, rows in _listed(out_dir).items():
        for place in {f"sub-{label}" + f"/ses-{session}" * bool(session) for session, _ in rows}:
            recorded = "/" not in place and Record(out_dir, label).path.exists()
            if not (recorded or any((root / place).is_dir() for root in (out_dir, data_set))):
                raise BadDataError(f"{table_of(out_dir)} has a row for {place}, which does not exist. Is it misspelt?")


def read_reviews(out_dir: Path, subject: str, session: str) -> tuple[Review, ...]:
    """Every review of a session, lapsed ones too. A row with no session stands for all of its subject's.

    `mask_sha256` is the `VoxelChecksum` of a mask's sidecar. The SHA-256 of the published file will do for it.
    """
    reviews = [review for name, review in _listed(out_dir).get(subject, ()) if name in ("", session)]
    if any(review.mask for review in reviews) and (mask := path_of(out_dir, subject, session, "cavity")).exists():
        same = {digest(mask): read_sidecar(mask).get("VoxelChecksum", "unknown")}
        reviews = [Review(r.rating, r.comment, r.reviewer, same.get(r.mask, r.mask)) for r in reviews]
    return tuple(review for review in reviews if review.rating or review.comment)


def _write(rows: list[Row], path: Path) -> None:
    table = pd.DataFrame(rows, dtype=object)
    write_table(table.reindex(columns=list(dict.fromkeys((*COLUMNS, *table.columns)))).replace("", None), path)


def save_review(out_dir: Path, subject: str, session: str, review: Review, earlier: Review) -> Review:
    """Put a review in place of the `earlier` one of the same reviewer and mask. An empty one clears that.

    If the table holds another under that name, two people share the name: theirs stays, and this one is saved under a
    numbered name. Returns the review as it was saved.
    """
    review = replace(review, comment=" ".join(review.comment.split()), reviewer=" ".join(review.reviewer.split()))
    own_id = f"sub-{subject}"
    harmless = {("", ""), (review.rating, review.comment), (earlier.rating, " ".join(earlier.comment.split()))}
    with locked((path := table_of(out_dir)).with_name(".reviews.lock")):
        rows = _rows(path)
        if list(Record(out_dir, subject).read().get("Sessions", ())) == [session]:  # Then a blank stands for this one.
            rows = [
                row | {"session": row["session"] or session} if row["participant_id"] == own_id else row for row in rows
            ]
        for name in (review.reviewer, *(f"{review.reviewer} ({n})".strip() for n in range(2, len(rows) + 2))):
            who = {"participant_id": own_id, "session": session, "reviewer": name}
            own = [row for row in rows if who.items() <= row.items() and row["mask_sha256"] in ("", review.mask)]
            if all((row["rating"], row["comment"]) in harmless for row in own):
                break
        further = {column: cell for row in own for column, cell in row.items() if cell and column not in COLUMNS}
        new = who | {"rating": review.rating, "comment": review.comment, "mask_sha256": review.mask} | further
        _write(
            [*(row for row in rows if row not in own), *[new] * bool(review.rating or review.comment or further)], path
        )
    return replace(review, reviewer=name)


def move_reviews(out_dir: Path, subject: str, to: str | None) -> None:
    """Give a subject's reviews to its new label or, with None, delete them."""
    with locked((path := table_of(out_dir)).with_name(".reviews.lock")):
        if own := [row for row in _rows(path) if row["participant_id"] == f"sub-{subject}"]:
            moved = [row | {"participant_id": f"sub-{to}"} for row in own if to]
            _write([*(row for row in _rows(path) if row not in own), *moved], path)
