"""Files that ship with the package."""

from pathlib import Path

DATA = Path(__file__).parent
MNI = "MNI152NLin2009cAsym"  # The space of the shipped template.
