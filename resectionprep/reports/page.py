"""HTML pages that load nothing."""

import base64
import hashlib
from pathlib import Path

import jinja2

from resectionprep import __version__
from resectionprep.data import DATA
from resectionprep.reports.citations import cite
from resectionprep.reports.content import DISCLAIMER, number

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(DATA.parent), autoescape=True, undefined=jinja2.StrictUndefined
)
_templates.filters["number"] = number


def render(template: str, script: str = "", /, **values: object) -> str:
    """Fill a `template`, named by its path in the package. `script` is the only script that the page may run."""
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    common = {"version": __version__, "disclaimer": DISCLAIMER, "script": script, "script_hash": allowed}
    return _templates.get_template(template).render(common | values)


def subject(label: str, sections: list[dict], methods: list[str]) -> str:
    """`sections` are `section_content`s with their `pictures` and `slices`."""
    text, references = cite(methods)
    viewer = Path(__file__).with_name("viewer.js").read_text(encoding="utf-8")
    values = {"methods": text, "references": references}
    return render("reports/subject.html", viewer, label=label, sections=sections, **values)
