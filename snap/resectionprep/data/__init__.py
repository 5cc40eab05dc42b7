"""Files that ship with the package."""

from pathlib import Path

DATA = Path(__file__).parent
