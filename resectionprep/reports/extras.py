"""The reports' tables of targets, tracts, contacts and the user's atlases, as plain text."""

import pandas as pd

from resectionprep.reports.content import LEAST_PERCENT, number

type Listing = tuple[str, list[str], list[list[str]]]  # A title, the columns' headings, and the rows.

_MOST_ROWS = 15
_VOLUMES = ["Before (ml)", "Removed (ml)", "Remnant (ml)", "Removed (%)"]


def _volumes(row: dict) -> list[str]:
    sizes = (number(row[f"{part}_mm3"] / 1000, 2) for part in ("preop", "resected", "remnant"))
    return [str(row["name"]), *sizes, number(row["resected_percent"], 1)]


def _most_affected(title: str, table: pd.DataFrame, column: str) -> tuple[str, list[dict]]:
    """A short table whole; of a long one, the rows that lost most."""
    if len(table) <= _MOST_ROWS:
        return title, table.to_dict("records")
    affected = table[table[column] >= LEAST_PERCENT].nlargest(_MOST_ROWS, column)
    return f"{title}: the {len(affected)} most affected of {len(table)}", affected.to_dict("records")


def _contacts(row: dict) -> list[str]:
    group = "" if row["name"] == "all" else f"{row['name']} "
    said = f"{number(row['resected'])} of {row['contacts']} {group}contacts removed"
    return [said, number(row["nearest_spared_mm"], 1)]


def listings(
    targets: pd.DataFrame | None,
    tracts: pd.DataFrame | None,
    contact_groups: pd.DataFrame | None,
    atlases: dict[str, pd.DataFrame],
) -> list[Listing]:
    found = list[Listing]()
    if targets is not None:
        found.append(("Targets", ["Target", *_VOLUMES], [_volumes(row) for row in targets.to_dict("records")]))
    if contact_groups is not None:
        rows = [_contacts(row) for row in contact_groups.to_dict("records")]
        found.append(("iEEG contacts", ["Group", "Nearest spared (mm)"], rows))
    if tracts is not None:
        title, listed = _most_affected("Tracts", tracts, "cut_percent")
        rows = [
            [str(r["name"]), number(r["streamlines"]), number(r["cut"]), number(r["cut_percent"], 1)] for r in listed
        ]
        found.append((title, ["Tract", "Streamlines", "Cut", "Cut (%)"], rows))
    for name, table in atlases.items():
        title, listed = _most_affected(f"Atlas {name}", table[table["index"] > 0], "resected_percent")
        found.append((title, ["Region", *_VOLUMES], [_volumes(row) for row in listed]))
    return found
