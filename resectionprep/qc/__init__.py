"""Quality control: measurements that show a result to be doubtful or wrong, and their limits."""

from resectionprep.qc import extent, outline, pairs
from resectionprep.qc.check import ACCEPTED, FAIL, NO_CAVITY, PASS, WARN
from resectionprep.qc.result import SessionResult
from resectionprep.qc.verdict import CHECKS, findings, status
