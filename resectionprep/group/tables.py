"""The cohort's tables. Nobody is left out of either."""

import re

import numpy as np
import pandas as pd

from resectionprep.bids.members import EDITED, Member
from resectionprep.parcellation.regions import BY_INDEX, REGIONS, indices
from resectionprep.remnants.table import blank_table

_MEASURES = ("resected_percent", "remnant_mm3")


def long_table(cohort: list[Member]) -> pd.DataFrame:
    """Every member's remnant table; rows of n/a for one that has none."""
    parts = []
    for member in cohort:
        table = member.table("volumes")
        if table is None:
            table = blank_table(member.result)
        parts.append(table.assign(**member.who)[[*member.who, *table.columns]].assign(rating=member.review["rating"]))
    return pd.concat(parts, ignore_index=True)


def _sided(table: pd.DataFrame, side: str) -> dict[str, float]:
    values: dict[str, float] = {}
    for row in table[table["hemisphere"].isin(("L", "R"))].to_dict("records"):
        name = re.sub(r"^(Left|Right|ctx-[lr]h)-", "", row["name"])
        prefix = "ipsi" if row["hemisphere"] == side[0].upper() else "contra"
        values |= {f"{prefix}_{name}_{measure}": row[measure] for measure in _MEASURES}
    return values


def _row(sessions: list[Member], estimated: bool) -> dict:
    def usable(member: Member) -> bool:
        return member.result.usable and (estimated or not member.result.estimated)

    if not sessions[0].ordered:
        names = " ".join(member.session for member in sessions)
        sessions = [Member.without_result(sessions[0].out_dir, sessions[0].label, "order unknown")]
        return _row(sessions, estimated) | {"other_sessions": names}
    # A later session never stands in for one that only waits for its corrected mask to be used.
    member = next((one for one in sessions if usable(one) or one.status == EDITED), sessions[0])
    side, others = member.result.side, [other.session for other in sessions if other is not member]
    row: dict = member.who | {"other_sessions": " ".join(others) or "n/a", "status": member.status}
    row |= {"basis": member.result.basis, "side": side}
    row |= member.review
    if member.result.usable and not usable(member):
        row["excluded_because"] = "estimated without a pre-op scan; see --include-estimated"
    row["cavity_mm3"] = member.result.volume_mm3 if member.result.usable else None
    if usable(member) and (table := member.table("volumes")) is not None:
        tissue = table[~table["index"].isin(indices("fluid"))]
        row["removed_mm3"] = tissue["resected_mm3"].sum()
        if (extent := member.table("extent")) is not None:
            row |= extent.select_dtypes("number").iloc[0].to_dict()
        for part in (tissue, member.table("surgical")) if side in ("left", "right") else ():
            row |= {} if part is None else _sided(part, side)
    return row


def wide_table(cohort: list[Member], estimated: bool) -> pd.DataFrame:
    """A row for each patient, from the earliest session that has numbers. Estimated ones count only if asked for."""
    patients: dict[str, list[Member]] = {}
    for member in cohort:
        patients.setdefault(member.label, []).append(member)
    table = pd.DataFrame([_row(sessions, estimated) for sessions in patients.values()])
    regions = pd.DataFrame(REGIONS).assign(**dict.fromkeys(_MEASURES, np.nan))
    always = _sided(regions[[BY_INDEX[index].tissue != "fluid" for index in regions["index"]]], "left")
    plain = [column for column in table if not column.startswith(("ipsi_", "contra_"))]
    sided = dict.fromkeys([*always, *table.columns.difference(plain, sort=False)])
    return table.reindex(columns=[*plain, *sorted(sided, key=lambda column: column.startswith("contra"))])
