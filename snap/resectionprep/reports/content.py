"""What is said of a post-op session, in the same words in the HTML report, the PDF and the web app."""

import pandas as pd

from resectionprep import qc
from resectionprep.parcellation.regions import BY_INDEX, HIPPOCAMPUS, indices
from resectionprep.summary import headline

LEAST_PERCENT = 0.5
DISCLAIMER = "A research tool, not a medical device: check the outline before using the numbers."
_FAILED = "Resected and remnant volumes are n/a, and the mask should not be used unchecked."
_MISSED = (
    "Resected and remnant volumes are n/a, not 0. If this person was operated on, the cavity was missed: "
    "draw it, and give it as your own mask."
)
_ESTIMATED = (
    "No pre-op scan was used, so what lay in the cavity was estimated from the other hemisphere. "
    "A cavity that has collapsed makes the removed volumes too small."
)
_OUTLINE = {True: "Outline: supplied or corrected by the user", False: "Outline: automatic"}


def number(value: float | None, digits: int = 0, unit: str = "") -> str:
    return "n/a" if value is None or pd.isna(value) else f"{value:,.{digits}f} {unit}".strip()


def _notes(summary: dict) -> list[dict]:
    notes = []
    if summary["QC"]["Status"] == qc.FAIL:
        notes.append((qc.FAIL, "QC failed.", _FAILED))
    elif not summary["CavityFound"]:
        notes.append((qc.WARN, "No cavity found.", _MISSED))
    notes += [(found["Level"], "", found["Message"]) for found in summary["QC"]["Findings"] if "Message" in found]
    notes += [(qc.WARN, "", note) for note in summary["Notes"]]
    if "estimated" in summary["Basis"] and summary["CavityFound"]:
        notes.append((qc.WARN, "Estimated.", _ESTIMATED))
    return [dict(zip(("level", "lead", "text"), note, strict=True)) for note in notes]


def _rows(table: pd.DataFrame) -> list[dict]:
    named = table.assign(title=[BY_INDEX[index].title for index in table["index"]])
    return named.astype(object).where(named.notna(), None).to_dict("records")


def section_content(
    session: str, summary: dict, inputs: list[str], table: pd.DataFrame | None, extent: pd.DataFrame | None
) -> dict:
    """Plain values, ready for JSON."""
    line, mark = headline(summary), " (estimated)" * ("estimated" in summary["Basis"])
    cavity = number(summary["VolumeMm3"] / 1000, 1, "ml") if summary["Components"] else "none found"
    facts, tables = {"Cavity": cavity, "Side": summary["Side"]}, {}
    if table is not None:
        tissue = table[~table["index"].isin(indices("fluid"))]
        facts[f"Tissue removed{mark}"] = number(tissue["resected_mm3"].sum(min_count=1) / 1000, 1, "ml")
        touched = tissue[tissue["resected_percent"] >= LEAST_PERCENT].sort_values("resected_percent", ascending=False)
        tables[f"Hippocampal remnant{mark}"] = _rows(table[table["index"].isin(HIPPOCAMPUS.values())])
        tables[f"Regions by percentage removed{mark}"] = _rows(touched)
    if extent is not None:
        reach = extent.iloc[0]
        if reach["temporal_resection_length_mm"] > 0:
            facts[f"From the temporal pole{mark}"] = number(reach["temporal_resection_length_mm"], 0, "mm")
        if reach["hippocampus_removed_length_mm"] > 0:
            whole = number(reach["hippocampus_length_mm"], 0, "mm")
            facts[f"Hippocampus removed{mark}"] = f"{number(reach['hippocampus_removed_length_mm'])} of {whole}"
        if reach["disconnected_mm3"] > 0:
            facts[f"Disconnected{mark}"] = number(reach["disconnected_mm3"] / 1000, 1, "ml")
    checks = (found for found in summary["QC"]["Findings"] if found["Check"] in qc.CHECKS)
    return {
        "session": session,
        "headline": line[0].upper() + line[1:],
        "notes": _notes(summary),
        "facts": list((facts | {"QC": summary["QC"]["Status"]}).items()),
        "tables": [(title, rows) for title, rows in tables.items() if rows],
        "checks": [(qc.CHECKS[found["Check"]].title, number(found["Value"], 2), found["Level"]) for found in checks],
        "inputs": [*inputs, _OUTLINE[summary["Basis"].startswith("user")]],
    }
