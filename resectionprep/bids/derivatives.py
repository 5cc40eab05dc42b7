"""The output folder: its names and its description."""

import json
import os
import re
from pathlib import Path
from urllib.parse import quote, unquote, urlparse

from resectionprep import __version__
from resectionprep.data import DATA
from resectionprep.errors import UsageError
from resectionprep.parcellation.regions import NODES, REGIONS
from resectionprep.qc.result import SessionResult
from resectionprep.system.files import add_lines, read_sidecar, write_json, write_text

FORMAT_VERSION = 1
FORMAT_KEY = "ResectionprepFormatVersion"
# Each output is declared once: its BIDS entities; what its sidecar says `about` it; the node and field that make it
# in the `preop` or `postop` workflow; and whether it `needs` a pre-op scan, an automatic mask or a usable result.
# `each` names the entity that tells apart several of a kind, and `operation` is the node for a further operation.
OUTPUTS: dict[str, dict] = json.loads((DATA / "outputs.json").read_text(encoding="utf-8"))
ENTITIES = ("space", "from", "to", "mode", "seg", "label", "desc")
REPLACED = "replaced"  # The folder that keeps people's masks when a run replaces them.
REVIEW = "review"  # The folder of people's corrections and ratings.
STAGES = "stages"  # The folder that keeps the results of the slow stages.
_NOT_BIDS = [
    *("*.html", "*.pdf", "*_xfm.*", "*_volumes.tsv", "*_volumes.json", "*_measures.*", "*_lut.txt"),
    "*_relmat.*",
    "*_desc-views_dseg.*",  # BIDS has no `label` on a dseg.
    *("logs", "figures", "viewer", "atlases", "group*", REPLACED, REVIEW, STAGES),
]
# As MRtrix numbers them: cortex, deep grey matter, white matter and fluid.
_FIVE_TISSUES = {"cortex": 1, "cerebellum": 1, "deep": 2, "hippocampus": 2, "amygdala": 2, "white": 3, "fluid": 4}


def stem(subject: str, session: str, output: str, **changes: str) -> str:
    """The name of one of `OUTPUTS`, without its extension."""
    parts = OUTPUTS[output] | changes
    entities = (f"{key}-{parts[key]}" for key in ENTITIES if parts.get(key))
    return "_".join([f"sub-{subject}_ses-{session}", *entities, parts["suffix"]])


def path_of(root: Path, subject: str, session: str, output: str, **changes: str) -> Path:
    name = stem(subject, session, output, **changes) + OUTPUTS[output]["extension"]
    return root / f"sub-{subject}/ses-{session}/anat" / name


def thumbnail(root: Path, subject: str, session: str) -> Path:
    return root / f"sub-{subject}/figures/sub-{subject}_ses-{session}_desc-thumbnail.jpg"


def named_like_ours(root: Path, subject: str, session: str) -> list[Path]:
    """The files of a session that have one of our names."""
    stems = [stem(subject, session, name, **{about.get("each", ""): "@"}) for name, about in OUTPUTS.items()]
    stems.append(stem(subject, session, "residual", label="@", space=""))  # As it is without a pre-op scan.
    stems = [re.escape(one).replace("@", "[A-Za-z0-9]+") for one in stems]
    ours = re.compile(rf"({'|'.join(stems)})\.(nii\.gz|json|tsv|h5)")
    return [path for path in (root / f"sub-{subject}/ses-{session}/anat").glob("*") if ours.fullmatch(path.name)]


def find(root: Path, subject: str, session: str, output: str) -> Path | None:
    """An image named like ours in a derivatives folder, compressed or not."""
    packed = path_of(root, subject, session, output)
    found = [path for path in (packed, packed.with_suffix("")) if path.exists() or path.is_symlink()]
    if len(found) > 1:
        raise UsageError(f"Both {found[0]} and {found[1].name} exist: keep the one that is meant.")
    return found[0] if found else None


def sessions_with(root: Path, subject: str, output: str) -> list[str]:
    """The sessions of a subject that have this image."""
    sessions = (folder.name.removeprefix("ses-") for folder in sorted(root.glob(f"sub-{subject}/ses-*")))
    return [session for session in sessions if find(root, subject, session, output)]


def find_labels(root: Path, subject: str) -> Path | None:
    """A subject's pre-op parcellation, whatever the session is called, if there is exactly one."""
    sessions = sessions_with(root, subject, "dseg")
    return find(root, subject, sessions[0], "dseg") if len(sessions) == 1 else None


def read_result(root: Path, subject: str, session: str) -> SessionResult:
    return SessionResult.from_sidecar(read_sidecar(path_of(root, subject, session, "cavity")))


def resolve(root: Path, uri: str) -> Path | None:
    """The file that a URI in the output folder `root` names, if it is still where it was."""
    if linked := re.fullmatch(r"bids:(\w*):(.*)", uri):
        try:
            links = json.loads((root / "dataset_description.json").read_bytes())["DatasetLinks"] | {"": "."}
            uri = f"{links[linked[1]]}/{linked[2]}"
        except (OSError, ValueError, LookupError):
            return None
    parts = urlparse(uri)
    path = root / unquote(parts.path)
    return path if parts.scheme in ("", "file") and path.is_file() else None


def source_of(root: Path, result: Path) -> Path | None:
    """The scan that one of our results was made from, if it is still where it was."""
    try:
        return resolve(root, read_sidecar(result)["Sources"][0])
    except (OSError, ValueError, LookupError):
        return None


def require_ours(out_dir: Path, key: str = FORMAT_KEY) -> None:
    """Refuse a folder that holds another data set, or one in a format that is newer than this release."""
    description = out_dir / "dataset_description.json"
    if description.exists():
        try:
            version = json.loads(description.read_bytes())[key]
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{out_dir} holds another data set. Give this command a folder of its own.") from error
        if version > FORMAT_VERSION:
            raise UsageError(f"{out_dir} was written by a newer resectionprep (format {version}): upgrade.")


def write_description(out_dir: Path, name: str, links: dict[str, Path], key: str = FORMAT_KEY) -> None:
    require_ours(out_dir, key)
    description = {
        "Name": f"resectionprep: {name}",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "resectionprep", "Version": __version__}],
        "DatasetLinks": {link: quote(os.path.relpath(folder, out_dir)) for link, folder in links.items()},
        key: FORMAT_VERSION,
    }
    write_json(out_dir / "dataset_description.json", description)
    ignore_extras(out_dir)


def ignore_extras(out_dir: Path) -> None:
    add_lines(out_dir / ".bidsignore", _NOT_BIDS)


def describe(out_dir: Path, links: dict[str, Path]) -> None:
    """Write the files at the top of the output folder. `links` are the input data sets, by name."""
    write_description(out_dir, "resection cavities and remnants", links)
    rows = (f"{region.index}\t{region.name}\t{region.hemisphere}\t{region.lobe}\n" for region in REGIONS)
    write_text(out_dir / "seg-DKT_dseg.tsv", "index\tname\themisphere\tlobe\n" + "".join(rows))
    write_text(out_dir / "seg-DKTnodes_dseg.tsv", node_names())
    lookups = {
        "DKT": [(region.index, region) for region in REGIONS if region.index],
        "DKTnodes": list(enumerate(NODES, 1)),
        "DKTtissues": [(_FIVE_TISSUES[region.tissue], region) for region in REGIONS if region.index],
    }
    for seg, numbered in lookups.items():
        rows = (f"{number}\t{name}\n" for number, region in numbered for name in region.spellings)
        write_text(out_dir / f"seg-{seg}_lut.txt", "0\tUnknown\n" + "".join(rows))


def node_names() -> str:
    rows = (f"{n}\t{node.name}\t{node.hemisphere}\t{node.lobe}\t{node.index}\n" for n, node in enumerate(NODES, 1))
    return "index\tname\themisphere\tlobe\tfreesurfer_index\n" + "".join(rows)
