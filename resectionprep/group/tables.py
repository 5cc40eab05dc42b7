"""The cohort's tables. Nobody is left out of those of the DKT regions."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby

import numpy as np
import pandas as pd

from resectionprep.bids.members import EDITED, Member
from resectionprep.parcellation.regions import REGIONS, indices
from resectionprep.remnants.table import blank_table

_MEASURES = ("resected_percent", "remnant_mm3")
# By output: the start of its columns in the table of patients, and what it gives there.
EXTRAS = {
    "targets": ("target", _MEASURES),
    "tracts": ("tract", ("cut_percent",)),
    "contact_groups": ("contacts", ("resected_percent", "nearest_spared_mm")),
}
_SIDE = re.compile(r"(?i)^(?:ctx-)?(l|r)(?:h|eft|ight)?[-_ .]|[-_ .](l|r)(?:h|eft|ight)?$")


def stacked(cohort: list[Member], output: str, **changes: str) -> pd.DataFrame | None:
    """The members' tables of one kind below one another; None if nobody has one."""
    found = [(member, member.table(output, **changes)) for member in cohort]
    if output == "volumes" and not changes:
        found = [(member, blank_table(member.result) if table is None else table) for member, table in found]
    if not (tables := [(member, table) for member, table in found if table is not None]):
        return None
    about = pd.DataFrame([member.who | {"rating": member.review["rating"]} for member, _ in tables])
    about = about.loc[about.index.repeat([len(table) for _, table in tables])].reset_index(drop=True)
    body = pd.concat([table for _, table in tables], ignore_index=True)
    return pd.concat([about.drop(columns="rating"), body, about["rating"]], axis=1)


@cache
def _name_and_side(name: str, hemisphere: str) -> tuple[str, str]:
    """A region's or a tract's name without its side, and that side as "l" or "r"; empty if it has none."""
    found = _SIDE.search(name)
    side = hemisphere.lower() if hemisphere in ("L", "R") else (found[1] or found[2]).lower() if found else ""
    return re.sub(r"\s+", "-", _SIDE.sub("", name, 1)), side


def _columns(table: pd.DataFrame, side: str, start: str, measures: tuple[str, ...]) -> Iterator[tuple[str, float]]:
    """What has a side of its own goes by the operated `side`. Without a `start`, what has none is passed over."""
    hemispheres = table["hemisphere"].tolist() if "hemisphere" in table else ["n/a"] * len(table)
    pairs = [_name_and_side(*pair) for pair in zip(table["name"].tolist(), hemispheres, strict=True)]
    if start.startswith(("target", "contacts")):
        pairs = [(re.sub(r"\s+", "-", name), "") for name in table["name"]]
    elif len(set(pairs)) < len(pairs):  # Names that differ in no more than what was taken for a side.
        pairs = [(f"{name}-{number}", "") for number, name in enumerate(table["name"], 1)]
    for (name, own), *values in zip(pairs, *(table[measure].tolist() for measure in measures), strict=True):
        if (side in ("left", "right")) if own else start:
            prefix = ("ipsi_" if own == side[0] else "contra_") * bool(own) + start
            yield from ((f"{prefix}{name}_{measure}", value) for measure, value in zip(measures, values, strict=True))


def _counts(member: Member, estimated: bool) -> bool:
    return member.result.usable and (estimated or not member.result.estimated)


def _by_patient(cohort: list[Member]) -> dict[str, list[Member]]:
    return {label: list(sessions) for label, sessions in groupby(cohort, lambda member: member.label)}


def representative(cohort: list[Member], estimated: bool) -> dict[str, Member]:
    """By label: the earliest session that has numbers, of those after the last operation."""
    chosen = {}
    for label, sessions in _by_patient(cohort).items():
        last = [one for one in sessions if one.operation == max(other.operation for other in sessions)]
        # A later session never stands in for one that only waits for its corrected mask to be used.
        chosen[label] = next((one for one in last if _counts(one, estimated) or one.status == EDITED), last[0])
        if not sessions[0].ordered:
            chosen[label] = Member.without_result(sessions[0].out_dir, label, "order unknown")
    return chosen


def _row(member: Member, sessions: list[Member], estimated: bool) -> dict:
    side, others = member.result.side, [other.session for other in sessions if other is not member]
    row: dict = member.who | {"other_sessions": " ".join(others) or "n/a", "status": member.status}
    row |= {"basis": member.result.basis, "side": side} | member.review | {"operations": member.operation}
    if member.result.usable and not _counts(member, estimated):
        row["excluded_because"] = "estimated without a pre-op scan: see --include-estimated"
    row["cavity_mm3"] = member.result.volume_mm3 if member.result.usable else None
    if not _counts(member, estimated) or (table := member.table("volumes")) is None:
        return row
    tissue = table[~table["index"].isin(indices("fluid"))]
    row["removed_mm3"] = tissue["resected_mm3"].sum()
    if (extent := member.table("extent")) is not None:
        row |= {name: cells.iloc[0] for name, cells in extent.items() if name.endswith(("_mm", "_mm3"))}
    parts: list[tuple] = [(tissue, "", _MEASURES), (member.table("surgical"), "", _MEASURES)]
    parts += [(member.table(output), f"{start}_", measures) for output, (start, measures) in EXTRAS.items()]
    atlases = {name: member.table("volumes", seg=name) for name in member.atlases}
    parts += [(part.iloc[1:], f"{name}_", _MEASURES[:1]) for name, part in atlases.items() if part is not None]
    for part, start, measures in parts:
        row.update(() if part is None else _columns(part, side, start, measures))
    return row


def wide_table(cohort: list[Member], estimated: bool) -> pd.DataFrame:
    """A row for each patient, from the session that stands for them. Estimated values count only if asked for."""
    patients, chosen = _by_patient(cohort), representative(cohort, estimated)
    table = pd.DataFrame([_row(chosen[label], sessions, estimated) for label, sessions in patients.items()])
    regions = pd.DataFrame([region for region in REGIONS if region.tissue != "fluid"])
    always = dict(_columns(regions.assign(**dict.fromkeys(_MEASURES, np.nan)), "left", "", _MEASURES))
    plain = [column for column in table if not column.startswith(("ipsi_", "contra_"))]
    sided = dict.fromkeys([*always, *table.columns.difference(plain, sort=False)])
    return table.reindex(columns=[*plain, *sorted(sided, key=lambda column: column.startswith("contra"))])
