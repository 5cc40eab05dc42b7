"""Clicks from the page. The networks and the latest case's scans are kept ready, so that each click is quick."""

from functools import lru_cache
from pathlib import Path
from threading import Lock

import numpy as np
from nibabel.affines import apply_affine

from resectionprep.cavity import clicks
from resectionprep.cavity.networks import network_view
from resectionprep.errors import UsageError
from resectionprep.imaging.conform import conform
from resectionprep.imaging.intensity import normalise, standardise
from resectionprep.imaging.template import shipped_template
from resectionprep.imaging.volume import Volume
from resectionprep.system.files import fingerprint
from resectionprep.web.study import Session
from resectionprep.web.volumes import Frame, warp_of

_one_at_a_time = Lock()


def _standardised(scan: Path, to_template: np.ndarray) -> Volume:
    return standardise(normalise(conform(scan)), to_template, shipped_template())


@lru_cache(maxsize=2)
def _slot(_scans: str) -> list[clicks.Mender]:
    return []


def mender_for(session: Session) -> clicks.Mender:
    to_template, preop = session.stored.postop_to_template, session.scan("preop")
    assert to_template is not None
    if any(finding.check == "other_contrast" for finding in session.stored.findings):
        raise UsageError("Clicks work on a T1w only. Use the brush on this scan.")
    with _one_at_a_time:
        if not (slot := _slot(fingerprint(session.postop, preop, to_template.tolist()))):
            before = None
            if preop and session.stored.preop_to_template is not None and (warp := warp_of(session)):
                moved = _standardised(preop, session.stored.preop_to_template).moved(np.linalg.inv(warp.linear))
                before = network_view(moved, to_template)
            after = network_view(_standardised(session.postop, to_template), to_template)
            slot.append(clicks.Mender(after, before, to_template))
            clicks.warm_up()
        return slot[0]


def drawn(session: Session, frame: Frame, sent: dict) -> Volume:
    """The latest mask, with the voxels that a page has `added` and `removed`. So two people's changes both stay."""
    mask = session.mask()
    frame.set(mask.data, sent["added"], True)
    frame.set(mask.data, sent["removed"], False)
    return mask


def click(session: Session, sent: dict) -> list[int]:
    """The voxels, by their numbers in the page's frame, that the last of its `clicks` changes."""
    frame = Frame.from_page(session, sent["frame"])
    mask = drawn(session, frame, sent)
    frame.set(painted := np.zeros_like(mask.data), sent["painted"], True)
    made = [clicks.Click.at(apply_affine(frame.grid.affine, one["voxel"]), one["inside"]) for one in sent["clicks"]]
    mended = mender_for(session).mend(mask, made, painted)
    return np.flatnonzero(frame.view(mended.data ^ mask.data).ravel("F")).tolist()
