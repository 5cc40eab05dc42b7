"""The options of the main job. Each field is one option, and is declared nowhere else."""

from dataclasses import dataclass
from pathlib import Path

from resectionprep.bids.options import file, folder, gigabytes, named_file, named_number, option, positive, work_folder
from resectionprep.data import DATA, MNI


@dataclass(frozen=True)
class Settings:
    """What decides a result, and where it goes. All paths are absolute."""

    out_dir: Path
    segment_only: bool = option(False, "the cavity mask alone")
    cavity_masks: Path | None = option(None, "a derivatives folder of your own masks", folder, bids_only=True)
    cavity_model: Path = option(DATA / "cavity", "another model folder", folder)
    one_cavity: bool = option(False, "keep only the largest cavity")
    registration: str = option("deformable", "of the pre-op scan", choices=["deformable", "rigid"])
    parcellation: str = option(
        "builtin", "who draws the regions", bids_only=True, choices=["builtin", "antspynet", "freesurfer"]
    )
    fs_subjects_dir: Path | None = option(None, "FreeSurfer's or FastSurfer's subjects folder", folder, bids_only=True)
    antspynet_dir: Path | None = option(None, "the folder with ANTsPyNet's weights and templates", folder)
    atlas: tuple[Path, ...] = option((), "add this atlas's table; repeatable", file, bids_only=True, action="append")
    target: tuple[tuple[str, Path], ...] = option(
        (), "a lesion or cluster; {subject} stands for the label; repeatable", named_file, True, action="append"
    )
    target_image: tuple[tuple[str, Path], ...] = option(
        (), "the scan that a target was drawn on, unless that is the pre-op T1w", named_file, True, action="append"
    )
    target_threshold: tuple[tuple[str, float], ...] = option(
        (), "for a target that is a statistical map", named_number, True, action="append"
    )
    tracts: tuple[Path, ...] = option((), ".tck or .trk: a patient's own ({subject}), or in MNI152", file, True)
    output_spaces: tuple[str, ...] = option((), "also write results in this space", bids_only=True, choices=[MNI])
    reference_image: Path | None = option(None, "a DWI or BOLD image; may hold {subject}", file, bids_only=True)
    surgery_table: Path | None = option(None, "participant_id, side, lobe and surgery_date", file, bids_only=True)
    viewer: bool = option(False, "also write both scans, the mask and the regions on one grid, without the face")
    random_seed: int = option(1, "for the registration", positive)


@dataclass(frozen=True)
class Execution:
    """How the work is done, which changes no result."""

    work_dir: Path | None = option(None, "keep intermediate results here, and reuse them", work_folder, short="-w")
    nprocs: int | None = option(None, "cores to use; default: all that this job may", positive)
    mem: float | None = option(None, "memory to keep within; default: all that this job may use", gigabytes)
    use_plugin: Path | None = option(None, "YAML with a Nipype plugin and its plugin_args", file, bids_only=True)
