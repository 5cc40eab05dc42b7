"""What a run was asked to do."""

from dataclasses import dataclass
from pathlib import Path

from resectionprep.data import DATA

MNI = "MNI152NLin2009cAsym"


@dataclass(frozen=True)
class Settings:
    """What decides a result, and where it goes. All paths are absolute."""

    out_dir: Path
    segment_only: bool = False
    cavity_masks: Path | None = None
    cavity_model: Path = DATA / "cavity"
    one_cavity: bool = False
    registration: str = "deformable"
    parcellation: str = "builtin"
    fs_subjects_dir: Path | None = None
    antspynet_dir: Path | None = None
    atlases: tuple[Path, ...] = ()
    templateflow_home: Path | None = None
    reference_image: Path | None = None
    surgery_table: Path | None = None
    viewer: bool = False
    random_seed: int = 1


@dataclass(frozen=True)
class Execution:
    """How the work is done, which changes no result."""

    work_dir: Path | None = None
    nprocs: int | None = None
    mem: float | None = None
    use_plugin: Path | None = None
