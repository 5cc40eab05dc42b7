"""Where the surgeon's notes say that the cavity is."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from resectionprep.errors import BadDataError
from resectionprep.imaging.resampling import sample
from resectionprep.imaging.template import template_labels
from resectionprep.imaging.volume import Volume
from resectionprep.parcellation.regions import LOBES, REGIONS, select, territories
from resectionprep.system.tables import is_missing, read_subject_rows

_SIDES = {"l": ["left"], "left": ["left"], "r": ["right"], "right": ["right"], "bilateral": ["left", "right"]}
_LOBES = {lobe: [lobe] for lobe in LOBES} | {"insular": ["insula"], "hemisphere": list(LOBES)}
_LOBES["extratemporal"] = [lobe for lobe in LOBES if lobe != "temporal"]


@dataclass(frozen=True)
class Expectation:
    """Either is empty where the table does not say. A subject that the table lacks is `unlisted`."""

    sides: tuple[str, ...] = ()
    lobes: tuple[str, ...] = ()
    unlisted: bool = False


def _words(cell: str, known: dict[str, list[str]], place: str) -> set[str]:
    words = (
        [] if is_missing(cell) else [word for word in re.findall(r"\w+", cell.lower()) if word not in ("and", "lobe")]
    )
    if unknown := [word for word in words if word not in known]:
        raise BadDataError(f"{place}: {unknown[0]!r} is none of {', '.join(known)}.")
    return {meaning for word in words for meaning in known[word]}


def read_expectations(path: Path) -> dict[str, Expectation]:
    """By subject label. The lobes of several rows, as for several operations, add up; their sides must agree."""
    sides: dict[str, set[str]] = {}
    lobes: dict[str, set[str]] = {}
    for line, label, row in read_subject_rows(path):
        place = f"{path}, line {line}"
        if not row.keys() & {"side", "surgery_date", "surgery date"}:
            raise BadDataError(f"{path} needs a header with the columns participant_id, side or surgery_date.")
        stated, earlier = _words(row.get("side", ""), _SIDES, place), sides.get(label, set())
        if stated and earlier and stated != earlier:
            raise BadDataError(
                f"{place}: sub-{label} is there twice, with different sides. For both sides, write bilateral."
            )
        sides[label] = stated or earlier
        lobes.setdefault(label, set()).update(_words(row.get("lobe", ""), _LOBES, place))
    return {label: Expectation(tuple(sorted(sides[label])), tuple(sorted(lobes[label]))) for label in sides}


def expectation_metrics(cavity: Volume, to_template: np.ndarray, expected: Expectation) -> dict[str, float]:
    """The percentage of the cavity on the stated side, and in the stated lobes."""
    points, metrics = apply_affine(to_template, cavity.points()), {}
    if len(points) and expected.unlisted:
        metrics["stated_side"] = np.nan
    if len(points) and expected.sides:
        metrics["stated_side"] = float(
            100 * np.isin(np.where(points[:, 0] > 0, "right", "left"), expected.sides).mean()
        )
    if len(points) and expected.lobes:
        found = sample(territories(template_labels()), points, order=0, mode="nearest")
        metrics["stated_lobe"] = float(
            100 * select(found, [r.index for r in REGIONS if r.lobe in expected.lobes]).mean()
        )
    return metrics
