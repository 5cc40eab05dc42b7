"""What a run was asked to do."""

from dataclasses import dataclass
from pathlib import Path

from resectionprep.data import DATA


@dataclass(frozen=True)
class Settings:
    """All paths are absolute."""

    bids_dir: Path
    out_dir: Path
    work_dir: Path | None = None
    segment_only: bool = False
    cavity_masks: Path | None = None
    cavity_model: Path = DATA / "cavity"
    parcellation: str = "builtin"
    fs_subjects_dir: Path | None = None
    antspynet_dir: Path | None = None
    antspynet_download: bool = False
    atlases: tuple[Path, ...] = ()
    random_seed: int = 1
