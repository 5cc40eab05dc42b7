"""A quality check and its limits."""

import math
from dataclasses import dataclass

PASS, WARN, FAIL, NO_CAVITY = "pass", "warn", "fail", "no cavity found"
ACCEPTED = "accepted by reviewer"  # After quality control had failed it.


@dataclass(frozen=True)
class Finding:
    """The outcome of one check. `value` is None if it could not be measured, and `message` is None if it passed."""

    check: str
    level: str
    value: float | None = None
    message: str | None = None


@dataclass(frozen=True)
class Check:
    """A measurement and its limits. Low values are the bad ones, unless `high_is_bad`."""

    title: str
    warn: float
    fail: float | None
    trouble: str
    high_is_bad: bool = False

    def level(self, value: float) -> str:
        """A value that is not a number comes from a check that could not be made, which is never a pass."""
        if math.isnan(value):
            return WARN
        sign = -1 if self.high_is_bad else 1
        if self.fail is not None and sign * value < sign * self.fail:
            return FAIL
        return WARN if sign * value < sign * self.warn else PASS
