"""From measurements to findings, and from findings to a session's status."""

import math
from collections.abc import Iterable

from resectionprep.qc import extent, outline, pairs
from resectionprep.qc.check import FAIL, NO_CAVITY, PASS, WARN, Finding

CHECKS = outline.CHECKS | extent.CHECKS | pairs.CHECKS


def findings(metrics: dict[str, float]) -> list[Finding]:
    """One finding for each check that applies, in the order of `CHECKS`. NaN marks one that could not be made."""
    if unknown := sorted(metrics.keys() - CHECKS.keys()):
        raise KeyError(f"There is no quality check named {unknown[0]!r}.")
    found = []
    for name, check in CHECKS.items():
        if (value := metrics.get(name)) is not None:
            level, rounded = check.level(value), round(value, 3) if math.isfinite(value) else None
            message = f"This check could not be made: {check.title}." if math.isnan(value) else check.trouble
            found.append(Finding(name, level, rounded, None if level == PASS else message))
    return found


def status(found: Iterable[Finding], cavity_found: bool) -> str:
    levels = {finding.level for finding in found}
    return FAIL if FAIL in levels else NO_CAVITY if not cavity_found else WARN if WARN in levels else PASS
