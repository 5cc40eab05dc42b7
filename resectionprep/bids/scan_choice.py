"""Which of a session's T1w files stands for it."""

import re
from pathlib import Path

from resectionprep.errors import NothingMatchedError, UserError
from resectionprep.imaging.conform import Source
from resectionprep.system.files import entities, read_sidecar

_WHOLE_HEAD_MM = 100  # A scan that spans less along an axis is a slab or a localiser.
_AGENT = r"(?:gad|gd|contrast|enhanc|dotarem|(?<![a-z])(?:ce|km)(?![a-z]))"
_NO_AGENT = re.compile(rf"(?<![a-z])(?:w/?o|sans)[ _-]?{_AGENT}|(?:pre|non?|un|without)[ _-]?(?:{_AGENT}|ce(?![a-z]))")
_WITH_AGENT = re.compile(rf"{_AGENT}|(?:rage|spgr|tfe|t1w?|post)ce(?![a-z])|\+ ?c(?![a-z])")
_NONE = ("", "no", "none", "n/a", "pre", "native", "false")


def _has_contrast_agent(path: Path) -> bool:
    """By the file's name, or by its sidecar."""
    try:
        sidecar = dict(read_sidecar(path))
    except (OSError, ValueError, TypeError):
        sidecar = {}
    named = entities(path.name.lower())
    agents = (named.get("ceagent"), sidecar.get("ContrastBolusIngredient"), sidecar.get("ContrastBolusAgent"))
    if any((word := str(agent or "").lower()) not in _NONE and not _NO_AGENT.search(word) for agent in agents):
        return True
    words = (named.get("acquisition"), named.get("reconstruction"), sidecar.get("SeriesDescription"))
    return any(_WITH_AGENT.search(_NO_AGENT.sub("", str(word or "").lower())) for word in words)


def _merit(path: Path) -> tuple:
    """Larger is better. Reads the header, and raises a `UserError` if that cannot be used."""
    source, named = Source.open(path), entities(path.name.lower())
    source.require_3d()
    run, echo = (int(named.get(key, 0)) for key in ("run", "echo"))
    return (
        "chunk" not in named,
        min(source.stored.spacing_mm * source.stored.shape) >= _WHOLE_HEAD_MM,
        "inv" not in named,
        not _has_contrast_agent(path),
        -round(source.stored.voxel_mm3, 2),
        "echo" not in named,
        run,
        -echo,
        path.name,
    )


def choose(paths: list[Path]) -> tuple[Path, dict[Path, UserError]]:
    """The best of a session's T1w files, and those that were passed over because they cannot be read.

    In order of weight: the whole head, no single inversion of an MP2RAGE, no contrast agent, the smallest voxels,
    combined echoes, the last run, the first echo.
    """
    merits, unreadable = {}, {}
    for path in sorted(paths):
        try:
            merits[path] = _merit(path)
        except UserError as error:
            unreadable[path] = error
    best = max(merits, key=merits.__getitem__, default=None)
    in_parts = best and "chunk" in entities(best.name.lower()) and len(paths) > 1
    if unreadable and (best is None or in_parts):
        raise next(iter(unreadable.values()))
    if best is None or in_parts:
        raise NothingMatchedError(
            f"The T1w comes only in parts: {', '.join(sorted(path.name for path in paths))}. "
            "Join them, or pick one that holds the whole head with --bids-filter-file."
        )
    return best, unreadable
