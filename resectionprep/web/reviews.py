"""A case's comment, and the ratings of its masks.

A rating belongs to one mask. `ratings.json` keeps each under its mask's checksum, and `review.json`, which users
read, has the comment and the rating of the mask that the case's results are of.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from resectionprep.cavity.supplied import checksum, read_mask
from resectionprep.system.files import digest, read_sidecar, write_json
from resectionprep.web.cases import Case

RATINGS = {"good": "Good", "minor errors": "Minor errors", "unusable": "Unusable"}


def _read(path: Path) -> dict:
    """A damaged file counts as empty. A copy is kept, as the next change overwrites it."""
    if not path.exists():
        return {}
    with suppress(ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    shutil.copyfile(path, path.with_suffix(f".damaged-{digest(path)[:8]}.txt"))
    return {}


def _measured_mask(case: Case, results: Path | None = None) -> str | None:
    return read_sidecar(case.output("cavity", results)).get("VoxelChecksum")


def shown_mask(case: Case) -> str | None:
    """The checksum of the mask in the viewer, which may have no results yet."""
    return checksum(read_mask(case.draft)) if case.draft.exists() else _measured_mask(case)


@dataclass
class Review:
    """`ratings` are by the checksum of their mask."""

    case: Case
    comment: str
    ratings: dict[str | None, str]

    @classmethod
    def of(cls, case: Case) -> "Review":
        stored, ratings = _read(case.review), _read(case.ratings)
        if not ratings and stored.get("Rating"):  # From a release that knew masks only as original or corrected.
            rated = case.corrected if stored.get("RatedMask") == "corrected" else case.original
            ratings = {_measured_mask(case, rated) or "a discarded mask": stored["Rating"]}
        return cls(case, stored.get("Comment") or "", ratings)

    @property
    def rating(self) -> str | None:
        """That of the mask which the results are of."""
        return self.ratings.get(_measured_mask(self.case))

    def save(self) -> None:
        rated = "corrected" if self.case.corrected.exists() else "original"
        write_json(self.case.ratings, self.ratings)
        write_json(
            self.case.review, {"Rating": self.rating, "RatedMask": self.rating and rated, "Comment": self.comment}
        )


@contextmanager
def changing_mask(case: Case) -> Iterator[None]:
    """Keep the review true while the case's results are replaced."""
    review = Review.of(case)
    if review.ratings:
        review.save()
    yield
    if review.ratings:
        review.save()
