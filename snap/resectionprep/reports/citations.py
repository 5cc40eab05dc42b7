"""Methods text with its references. `[@key]` cites an entry of data/references.json."""

import json
import re

from resectionprep.data import DATA

_CITATION = re.compile(r"\[@(\w+)\]")


def cite(paragraphs: list[str]) -> tuple[list[str], list[str]]:
    """The paragraphs with authors and years in place of the keys, and the works that they cite."""
    works = json.loads((DATA / "references.json").read_text(encoding="utf-8"))
    cited = {key for paragraph in paragraphs for key in _CITATION.findall(paragraph)}
    text = [_CITATION.sub(lambda match: f"({works[match[1]][0]})", paragraph) for paragraph in paragraphs]
    return text, sorted(works[key][1] for key in cited)


def markdown(paragraphs: list[str]) -> str:
    text, references = cite(paragraphs)
    listed = "\n".join(f"- {reference}" for reference in references)
    return "\n\n".join(["# Methods", *text, "## References", listed]) + "\n"
