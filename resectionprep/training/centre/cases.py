"""A centre's scans as the networks see them, checked against their masks and kept on disk."""

import json
import logging
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from resectionprep import __version__, qc
from resectionprep.bids.settings import Settings
from resectionprep.cavity.networks import find, network_view
from resectionprep.cavity.supplied import read_supplied_mask
from resectionprep.errors import BadDataError, UserError
from resectionprep.imaging.masks import volume_mm3
from resectionprep.imaging.preparation import prepare
from resectionprep.imaging.resampling import block_mean, resample_support
from resectionprep.imaging.template import FINE, shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.networks.folder import Network
from resectionprep.parcellation import builtin
from resectionprep.registration.scans import align_heads
from resectionprep.remnants.estimate import fill_cavity
from resectionprep.system.files import atomic, fingerprint, write_json
from resectionprep.training.centre.sessions import Session
from resectionprep.training.examples import Example
from resectionprep.training.simulation.head import Head

log = logging.getLogger(__name__)

_PLAIN_CAVITY_MM3, _SURE, _LEAST_OVERLAP = 1000, 0.8, 0.1


@dataclass(frozen=True)
class Case:
    """A folder with `postop`, `cavity` and perhaps `preop` on `FINE`. Hundreds of them need not fit in memory."""

    folder: Path

    @property
    def exists(self) -> bool:
        return (self.folder / "facts.json").exists()

    @property
    def facts(self) -> dict:
        return json.loads((self.folder / "facts.json").read_bytes())

    def save(self, example: Example, doubt: str | None = None) -> None:
        for name, volume in example._asdict().items():
            if volume is not None:
                self._keep(name, volume.data.astype(np.float16))
        facts = {"paired": example.preop is not None, "operated": bool((example.cavity.data > 0.5).any())}
        write_json(self.folder / "facts.json", facts | {"doubt": doubt})

    def _keep(self, name: str, data: np.ndarray) -> None:
        with atomic(self.folder / f"{name}.npy") as partial:
            Volume(data, FINE.affine).save(partial)

    def array(self, name: str) -> np.ndarray:
        return np.load(self.folder / f"{name}.npy", mmap_mode="r")

    def volume(self, name: str) -> Volume:
        return Volume(np.array(self.array(name), np.float32), FINE.affine)

    def intact(self) -> tuple[Volume, Volume]:
        """The pre-op scan, or else the post-op one with its cavity filled from the other side; and its labels."""
        if not (self.folder / "labels.npy").exists():
            if self.facts["paired"]:
                image = self.volume("preop")
            else:
                hole = Volume((self.array("cavity") > 0.5).astype(np.uint8), FINE.affine)
                image = fill_cavity(self.volume("postop"), hole, np.eye(4), shipped_template())
            self._keep("intact", image.data.astype(np.float16))
            self._keep("labels", builtin.parcellate(image, np.eye(4), FINE, Network.of(builtin.WEIGHTS)).labels.data)
        return self.volume("intact"), Volume.load(self.folder / "labels.npy")


@lru_cache(maxsize=40)
def head_of(case: Case) -> Head:
    """The patient's head for simulated surgery."""
    return Head.of(*case.intact())


def _doubt(example: Example) -> str | None:
    """A mirrored mask, or another patient's, still lies in the brain. But it misses a cavity that is plain to see."""
    found, _ = find(example.postop, example.preop, Network.open(Settings.cavity_model, "finder"))
    plain, mask = found.with_data(found.data > _SURE), block_mean(example.cavity.data) > 0.25
    overlap = np.count_nonzero(plain.data & mask) / max(min(plain.data.sum(), mask.sum()), 1)
    if volume_mm3(plain) < _PLAIN_CAVITY_MM3 or overlap >= _LEAST_OVERLAP:
        return None
    side = "right" if plain.points()[:, 0].mean() > 0 else "left"
    return f"{'misses' if mask.any() else 'is empty, despite'} what looks like a cavity on the {side}"


def _prepare(session: Session, case: Case) -> None:
    postop, preop = prepare(session.postop.path), None
    to_template = postop.to_template
    mask = read_supplied_mask(
        session.mask, session.postop.path, to_template, session.preop.path if session.preop else None
    )
    if session.preop:
        before, brain = prepare(session.preop.path), shipped_template().brain_of(to_template)
        to_preop = align_heads(postop.image, to_template, before.image, before.to_template, Settings.random_seed)
        check = qc.CHECKS["same_head"]
        if check.level(qc.pairs.same_head(postop.image, before.image, to_preop, brain, mask)) == qc.FAIL:
            raise BadDataError(f"{session.preop.path} and {session.postop.path}: {check.trouble}")
        preop = network_view(before.image, to_template @ np.linalg.inv(to_preop))
    cavity = resample_support(mask.with_data(mask.data.astype(np.uint8)).moved(to_template), FINE)
    example = Example(network_view(postop.image, to_template), preop, cavity)
    case.save(example, _doubt(example))


def prepare_cases(sessions: list[Session], folder: Path, trusted: bool, faults: list[str]) -> dict[Session, Case]:
    """Prepare what `folder` does not hold yet, or raise one error that names every fault, the given ones too."""
    cases, faults = {}, list(faults)
    for number, session in enumerate(sessions, 1):
        case = cases[session] = Case(folder / fingerprint(__version__, session.content)[:16])
        try:
            if not case.exists:
                log.info("Preparing %s (%d of %d)", session.name, number, len(sessions))
                _prepare(session, case)
            if (doubt := case.facts["doubt"]) and not trusted:
                raise BadDataError(
                    f"{session.mask} {doubt}. Is it mirrored, or another scan's? If it is right, add --trust-masks."
                )
        except UserError as error:
            faults.append(f"sub-{session.subject}: {error}")
    if faults:
        listed = "".join(f"\n  {fault}" for fault in sorted(faults))
        raise BadDataError(f"Nothing was trained. Mend these, or leave them out with --participant-label:{listed}")
    return cases
