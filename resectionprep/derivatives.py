"""The output folder: its names, its description, and how results get into it."""

import filecmp
import json
import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

from resectionprep import __version__
from resectionprep.data import DATA
from resectionprep.errors import UsageError
from resectionprep.files import atomic, write_json, write_text
from resectionprep.parcellation.regions import REGIONS

FORMAT_VERSION = 1
OUTPUTS: dict[str, dict[str, str]] = json.loads((DATA / "outputs.json").read_text(encoding="utf-8"))
ENTITIES = ("space", "from", "to", "mode", "seg", "label", "desc")


def stem(subject: str, session: str, output: str, **changes: str) -> str:
    """The name of one of `OUTPUTS`, without its extension."""
    parts = OUTPUTS[output] | changes
    entities = (f"{key}-{parts[key]}" for key in ENTITIES if key in parts)
    return "_".join([f"sub-{subject}_ses-{session}", *entities, parts["suffix"]])


def find(root: Path, subject: str, session: str, output: str) -> Path | None:
    """An image named like ours in a derivatives folder, compressed or not."""
    folder = root / f"sub-{subject}/ses-{session}/anat"
    paths = [folder / (stem(subject, session, output) + extension) for extension in (".nii.gz", ".nii")]
    found = [path for path in paths if path.exists() or path.is_symlink()]
    if len(found) > 1:
        raise UsageError(f"Both {found[0]} and {found[1].name} exist: keep the one that is meant.")
    return found[0] if found else None


def find_labels(root: Path, subject: str) -> Path | None:
    """A subject's pre-op parcellation, whatever the session is called, if there is exactly one."""
    found = list(root.glob(f"sub-{subject}/ses-*/anat/{stem(subject, '*', 'dseg')}.nii*"))
    return found[0] if len(found) == 1 else None


def sidecar(path: Path) -> Path:
    return path.with_name(path.name.partition(".")[0] + ".json")


def source_of(root: Path, result: Path) -> Path | None:
    """The scan that one of our results was made from, if it is still where it was."""
    try:
        raw = json.loads((root / "dataset_description.json").read_bytes())["DatasetLinks"]["raw"]
        source = json.loads(sidecar(result).read_bytes())["Sources"][0]
    except (OSError, ValueError, LookupError):
        return None
    path = Path(unquote(urlparse(raw).path), source.removeprefix("bids:raw:"))
    return path if path.exists() else None


def describe(out_dir: Path, bids_dir: Path) -> None:
    """Write the files at the top of the output folder, unless the folder is something else's."""
    description = out_dir / "dataset_description.json"
    if description.exists():
        try:
            version = json.loads(description.read_bytes())["ResectionprepFormatVersion"]
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{out_dir} holds another data set. Give resectionprep a folder of its own.") from error
        if version > FORMAT_VERSION:
            raise UsageError(f"{out_dir} was written by a newer resectionprep (format {version}): upgrade.")
    write_json(
        description,
        {
            "Name": "resectionprep: resection cavities and remnants",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "resectionprep", "Version": __version__}],
            "DatasetLinks": {"raw": bids_dir.as_uri()},
            "ResectionprepFormatVersion": FORMAT_VERSION,
        },
    )
    write_text(out_dir / ".bidsignore", "*.html\n*.pdf\n*_xfm.*\n*_volumes.tsv\n*_volumes.json\nlogs\n")
    rows = (f"{region.index}\t{region.name}\t{region.hemisphere}\t{region.lobe}\n" for region in REGIONS)
    write_text(out_dir / "seg-DKT_dseg.tsv", "index\tname\themisphere\tlobe\n" + "".join(rows))


def publish(out_dir: Path, subject: str, sessions: list[str], files: list[Path], report: Path) -> None:
    """Copy a subject's finished files in, each atomically, and drop our older ones for these `sessions`.

    The report comes last, so a subject that has one is complete. Files that we do not name are left alone.
    """
    targets = {out_dir.joinpath(*file.parts[-4:]): file for file in files}
    changed = {
        target: file for target, file in targets.items()
        if not (target.exists() and filecmp.cmp(file, target, shallow=False))
    }  # fmt: skip
    outdated = []
    for session in sessions:
        stems = [re.escape(stem(subject, session, output)) for output in OUTPUTS]
        stems.append(re.escape(stem(subject, session, "volumes", seg="@")).replace("@", "[A-Za-z0-9]+"))
        ours = re.compile(rf"({'|'.join(stems)})\.(nii\.gz|json|tsv|h5)")
        present = (out_dir / f"sub-{subject}/ses-{session}/anat").glob("*")
        outdated += [path for path in present if ours.fullmatch(path.name) and path not in targets]

    # Old and new never lie side by side, even if the job is killed here.
    page = out_dir / f"sub-{subject}.html"
    for path in (page, *outdated, *changed):
        path.unlink(missing_ok=True)
    for target, file in (changed | {page: report}).items():
        with atomic(target) as partial:
            shutil.copyfile(file, partial)
