"""The participant report: one HTML page that loads nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jinja2
import pandas as pd

from resectionprep import __version__, qc
from resectionprep.parcellation.regions import HIPPOCAMPUS, indices
from resectionprep.reports.citations import cite
from resectionprep.summary import headline

if TYPE_CHECKING:
    from resectionprep.reports.pictures import Picture

_LEAST_PERCENT = 0.5
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("resectionprep", "reports"), autoescape=True, undefined=jinja2.StrictUndefined
)
_templates.filters["number"] = lambda value, digits=0: "n/a" if pd.isna(value) else f"{value:,.{digits}f}"


def section(session: str, summary: dict, inputs: list[str], pictures: list[Picture], table: pd.DataFrame | None) -> str:
    """One post-op session's part of the page."""
    ranked, hippocampi, removed_ml = [], [], None
    if table is not None:
        tissue = table[~table["index"].isin(indices("fluid"))]
        touched = tissue[tissue["resected_percent"] >= _LEAST_PERCENT]
        ranked = touched.sort_values("resected_percent", ascending=False).to_dict("records")
        hippocampi = table[table["index"].isin(HIPPOCAMPUS.values())].to_dict("records")
        removed_ml = tissue["resected_mm3"].sum(min_count=1) / 1000
    line = headline(summary)
    return _templates.get_template("session.html").render(
        session=session,
        summary=summary,
        headline=line[0].upper() + line[1:],
        status=summary["QC"]["Status"],
        titles={name: check.title for name, check in qc.CHECKS.items()},
        inputs=inputs,
        pictures=pictures,
        ranked=ranked,
        least_percent=_LEAST_PERCENT,
        hippocampi=hippocampi,
        removed_ml=removed_ml,
    )


def subject(label: str, sections: list[str], methods: list[str]) -> str:
    text, references = cite(methods)
    return _templates.get_template("subject.html").render(
        label=label, sections=sections, methods=text, references=references, version=__version__
    )
