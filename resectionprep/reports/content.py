"""What is said of a post-op session, in the same words in the HTML report, the PDF and the web app."""

import pandas as pd

from resectionprep import qc
from resectionprep.cavity.components import Site
from resectionprep.parcellation.regions import BY_INDEX, HIPPOCAMPUS, indices
from resectionprep.qc import SessionResult
from resectionprep.qc.review import UNUSABLE

LEAST_PERCENT = 0.5
_LEAST_MM3 = 50  # For a region whose percentage is not known.
DISCLAIMER = "A research tool, not a medical device: check the outline before using the numbers."
_FAILED = "Resected and remnant volumes are n/a, and the mask should not be used unchecked."
_MISSED = (
    "Resected and remnant volumes are n/a, not 0. If this person was operated on, the cavity was missed: "
    "click in it or draw it in resectionprep-gui, or give your own mask."
)
_ESTIMATED = (
    "No pre-op scan was used, so what lay in the cavity was estimated from the other hemisphere. "
    "So was its collapse, of which only part can be seen: the removed volumes may be too small."
)
_BILATERAL = "The cavity lies on both sides, so what goes by the operated side, such as the lengths, is n/a."
_OUTLINE = {True: "Outline: supplied or corrected by the user", False: "Outline: automatic"}


def number(value: float | None, digits: int = 0, unit: str = "") -> str:
    return "n/a" if value is None or pd.isna(value) else f"{value:,.{digits}f} {unit}".strip()


def _unmeasured(result: SessionResult, table: pd.DataFrame | None) -> list[tuple[str, str, str]]:
    """Notes that name the regions which the scans do not show whole."""
    notes, names = [], []
    if table is not None:
        unknown = table.loc[table["preop_mm3"].isna() & ~table["index"].isin([0, *indices("fluid")]), "index"]
        if names := [BY_INDEX[index].title for index in unknown]:
            text = (
                "These regions are cut by the edge of the scan, or have no label, so their size and remnant are n/a: "
            )
            notes.append((qc.WARN, "Not measured.", f"{text}{', '.join(names)}."))
    if others := [name for name in result.out_of_view if name not in names]:
        text = "The post-op scan misses part of these regions, so a second cavity there would not be seen: "
        notes.append((qc.WARN, "Out of view.", f"{text}{', '.join(others)}."))
    return notes


def site_title(site: Site) -> str:
    return f"{site.side.title()}, {number(site.volume_mm3 / 1000, 2, 'ml')}" + ", outlying" * site.outlying


def _notes(result: SessionResult, table: pd.DataFrame | None) -> list[dict]:
    notes = []
    if result.status == UNUSABLE:
        notes.append((qc.FAIL, "Rated unusable.", "Resected and remnant volumes are n/a."))
    elif result.status == qc.ACCEPTED:
        notes.append(
            (qc.WARN, "Accepted by a reviewer.", "QC failed, as below, and the numbers are given all the same.")
        )
    elif result.status == qc.FAIL:
        notes.append((qc.FAIL, "QC failed.", _FAILED))
    elif not result.found:
        notes.append((qc.WARN, "No cavity found.", _MISSED))
    notes += [(finding.level, "", finding.message) for finding in result.findings if finding.message]
    notes += [(qc.WARN, "", note) for note in result.notes]
    if result.side == "bilateral" and table is not None:
        notes.append((qc.WARN, "", _BILATERAL))
    notes += _unmeasured(result, table)
    if result.estimated and result.found:
        notes.append((qc.WARN, "Estimated.", _ESTIMATED))
    return [dict(zip(("level", "lead", "text"), note, strict=True)) for note in notes]


def _rows(table: pd.DataFrame) -> list[dict]:
    named = table.assign(title=[BY_INDEX[index].title for index in table["index"]])
    ends = table.reindex(columns=["resected_low_percent", "resected_high_percent"]).itertuples(index=False)
    named["interval"] = ["" if pd.isna(low) else f"{low:.0f} to {high:.0f}" for low, high in ends]
    return named.astype(object).where(named.notna(), None).to_dict("records")


def sum_row(title: str, resected_mm3: float) -> dict:
    """A table's row for removed volume that is not one region's."""
    unknown = dict.fromkeys(("index", "preop_mm3", "remnant_mm3", "resected_percent"))
    return unknown | {"title": title, "name": "", "interval": "", "resected_mm3": resected_mm3}


def _removed_rows(tissue: pd.DataFrame) -> list[dict]:
    """Rows that add up to all that the remnant table's rows of `tissue` lost, with the small losses as one."""
    regions, unassigned_mm3 = tissue[tissue["index"] > 0], tissue.loc[tissue["index"] == 0, "resected_mm3"].sum()
    percent, resected_mm3 = regions["resected_percent"], regions["resected_mm3"]
    listed = (percent >= LEAST_PERCENT) | (percent.isna() & (resected_mm3 >= _LEAST_MM3))
    ranked = regions[listed].sort_values(["resected_percent", "resected_mm3"], ascending=False, na_position="first")
    rest = {"Other regions": resected_mm3[~listed].sum(), "Sulci and unlabelled": unassigned_mm3}
    return _rows(ranked) + [sum_row(title, float(mm3)) for title, mm3 in rest.items() if mm3 > 0]


def _totals(result: SessionResult, tissue_mm3: float, fluid_mm3: float) -> str:
    """How the table of removed regions comes to the volumes at the top of the report."""
    if pd.isna(tissue_mm3):
        return ""
    text = f"The rows add up to the {number(tissue_mm3 / 1000, 1, 'ml')} of tissue removed."
    if fluid_mm3 >= _LEAST_MM3:
        text += f" The mask also holds {number(fluid_mm3 / 1000, 1, 'ml')} of ventricle or other fluid."
    if result.sites:
        text += " The cavity has another size than what was removed, since the brain moves into it."
    return text


def section_content(
    session: str, result: SessionResult, inputs: list[str], table: pd.DataFrame | None, extent: pd.DataFrame | None
) -> dict:
    """Plain values, ready for JSON."""
    line, mark = result.headline, " (estimated)" * result.estimated
    cavity = number(result.volume_mm3 / 1000, 1, "ml") if result.volume_mm3 else "none found"
    figures, tables = {"Cavity": cavity, "Side": result.side}, {}
    totals = ""
    if table is not None:
        fluid = table["index"].isin(indices("fluid"))
        tissue_mm3 = table.loc[~fluid, "resected_mm3"].sum(min_count=1)
        figures[f"Tissue removed{mark}"] = number(tissue_mm3 / 1000, 1, "ml")
        totals = _totals(result, tissue_mm3, table.loc[fluid, "resected_mm3"].sum())
        tables[f"Hippocampal remnant{mark}"] = _rows(table[table["index"].isin(HIPPOCAMPUS.values())])
        tables[f"Regions by percentage removed{mark}"] = _removed_rows(table[~fluid])
    if extent is not None:
        reach = extent.iloc[0]
        lengths = {"temporal_lateral": "From the pole, lateral", "temporal": "From the pole, furthest"}
        for part, title in lengths.items():
            if (length_mm := reach.get(f"{part}_resection_length_mm", 0)) > 0:  # Format 1 may lack the lateral one.
                figures[f"{title}{mark}"] = number(length_mm, 0, "mm")
        if reach["hippocampus_removed_length_mm"] > 0:
            whole = number(reach["hippocampus_length_mm"], 0, "mm")
            figures[f"Hippocampus removed{mark}"] = f"{number(reach['hippocampus_removed_length_mm'])} of {whole}"
        if reach["disconnected_mm3"] > 0:
            figures[f"Disconnected{mark}"] = number(reach["disconnected_mm3"] / 1000, 1, "ml")
    checks = (found for found in result.findings if found.check in qc.CHECKS)
    return {
        "session": session,
        "headline": line[0].upper() + line[1:],
        "notes": _notes(result, table),
        "figures": list(
            (figures | {"QC": result.qc_status} | ({"Rating": result.rating} if result.rating else {})).items()
        ),
        "tables": [(title, rows) for title, rows in tables.items() if rows],
        "totals": totals,
        "listings": [],
        "checks": [(qc.CHECKS[found.check].title, number(found.value, 2), found.level) for found in checks],
        "inputs": [*inputs, _OUTLINE[result.drawn_by_user], *(f"Review: {review}" for review in result.reviews)],
    }
