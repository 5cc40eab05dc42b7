"""A person's verdict on a mask."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

GOOD, MINOR_ERRORS, UNUSABLE = RATINGS = ("good", "minor errors", "unusable")


@dataclass(frozen=True)
class Review:
    """One reviewer's rating and comment; either may be empty.

    It belongs to the mask whose checksum is `mask` or, if that is empty, to whatever mask there is.
    """

    rating: str = ""
    comment: str = ""
    reviewer: str = ""
    mask: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.reviewer, "; ".join(filter(None, (self.rating, self.comment))))))


def reviews_of(reviews: Iterable[Review], checksums: Collection[str]) -> tuple[Review, ...]:
    """The reviews of the mask that is known by these `checksums`. Those of other masks have lapsed."""
    return tuple(review for review in reviews if not review.mask or review.mask in checksums)


def worst_rating(reviews: Iterable[Review]) -> str:
    """The rating that counts where reviewers disagree; empty if there is none."""
    return max((review.rating for review in reviews if review.rating), key=RATINGS.index, default="")
