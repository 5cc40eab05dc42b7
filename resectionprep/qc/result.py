"""The result of one post-op session, which sidecars, tables, reports, the app and the group level all read."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from resectionprep.cavity.components import Site, describe, operated_side
from resectionprep.imaging.masks import volume_mm3
from resectionprep.imaging.volume import Volume
from resectionprep.qc import verdict
from resectionprep.qc.check import ACCEPTED, FAIL, NO_CAVITY, PASS, WARN, Finding
from resectionprep.qc.extent import UNSEEN_CAVITY
from resectionprep.qc.review import UNUSABLE, Review, worst_rating

_HEADLINES = {FAIL: "; QC failed", WARN: "; QC has warnings", UNUSABLE: "; rated unusable"}
_HEADLINES[ACCEPTED] = "; QC failed, but a reviewer accepted it"


@dataclass(frozen=True, eq=False)
class SessionResult:
    """What was found in one post-op scan, and whether it can be trusted.

    Attributes
    ----------
    qc_status
        The verdict of quality control: ``pass``, ``warn``, ``fail`` or ``no cavity found``.
    basis
        Who drew the mask (``networks`` or ``user``) and, after a full run, ``preop seen`` or ``preop estimated``.
    found
        Whether there is a resection, on either scan.
    volume_mm3, side, sites
        The cavity's volume, its side (``left``, ``right``, ``bilateral`` or ``n/a``), and its separate parts.
    findings, notes
        The outcome of each quality check, and what could not be done.
    out_of_view
        The regions of which the post-op scan misses a tenth or more.
    postop_to_template, preop_to_template
        The 4×4 affines that take each scan's RAS millimetres to MNI152NLin2009cAsym.
    reviews
        People's ratings of this very mask, and their comments.
    """

    qc_status: str
    basis: str
    found: bool = False
    volume_mm3: float | None = None
    side: str = "n/a"
    sites: tuple[Site, ...] = ()
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    out_of_view: tuple[str, ...] = ()
    postop_to_template: np.ndarray | None = None
    preop_to_template: np.ndarray | None = None
    reviews: tuple[Review, ...] = ()

    @classmethod
    def judge(
        cls, cavity: Volume, removed: Volume | None, to_template: np.ndarray, metrics: dict[str, float], basis: str
    ) -> SessionResult:
        """Describe a `cavity`, and hold the QC `metrics` to their limits. `removed` is its mask in pre-op space."""
        side, sites = operated_side(describe(cavity, to_template), cavity)
        if len(sites) > 1:
            metrics = metrics | {"outlying_ml": sum(site.volume_mm3 for site in sites if site.outlying) / 1000}
        found = bool(sites) or (removed is not None and bool(removed.data.any()))
        findings = (*verdict.findings(metrics), *[UNSEEN_CAVITY] * (found and not sites))
        size = round(volume_mm3(cavity), 1) if sites else None
        return cls(verdict.status(findings, found), basis, found, size, side, sites, findings, (), (), to_template)

    @property
    def rating(self) -> str:
        return worst_rating(self.reviews)

    @property
    def status(self) -> str:
        """The verdict of quality control, unless a reviewer has rejected the mask or accepted a failed one."""
        if self.rating == UNUSABLE:
            return UNUSABLE
        return ACCEPTED if self.rating and self.found and self.qc_status == FAIL else self.qc_status

    @property
    def usable(self) -> bool:
        """Whether the numbers may be used. If not, what was removed is unknown: it is n/a, and never 0."""
        return self.status in (PASS, WARN, ACCEPTED)

    @property
    def estimated(self) -> bool:
        """Whether the anatomy before surgery was estimated, for want of a pre-op scan."""
        return "estimated" in self.basis

    @property
    def drawn_by_user(self) -> bool:
        return self.basis.startswith("user")

    @property
    def warnings(self) -> list[str]:
        """The message of each check that did not pass."""
        return [finding.message for finding in self.findings if finding.message]

    @property
    def headline(self) -> str:
        """One line for the log, the sidecar and the report."""
        text = "resection known from the supplied pre-op mask alone" if self.found else NO_CAVITY
        if self.volume_mm3 and (count := len(self.sites)):
            text = f"{self.side} cavity of {self.volume_mm3 / 1000:.1f} ml" + f" in {count} parts" * (count > 1)
        return text + _HEADLINES.get(self.status, "")

    def with_notes(self, *notes: str) -> SessionResult:
        return replace(self, notes=(*self.notes, *notes))

    def to_sidecar(self, whole: bool = True) -> dict:
        """The JSON form. The cavity's sidecar holds the `whole` of it, and the other sidecars only the verdict."""
        findings = [
            {"Check": f.check, "Value": f.value, "Level": f.level} | ({"Message": f.message} if f.message else {})
            for f in self.findings
        ]
        qc = {"Status": self.qc_status, "Findings": findings}
        sidecar: dict = {"Summary": self.headline, "CavityFound": self.found, "Basis": self.basis, "QC": qc}
        if self.reviews:
            sidecar["Reviews"] = [
                {"Rating": r.rating, "Comment": r.comment, "Reviewer": r.reviewer} for r in self.reviews
            ]
        sites = [
            {"VolumeMm3": s.volume_mm3, "Side": s.side, "CentreMm": list(s.centre_mm), "Outlying": s.outlying}
            for s in self.sites
        ]
        rest: dict = {"VolumeMm3": self.volume_mm3, "Side": self.side, "Components": sites}
        rest |= {"Notes": list(self.notes), "OutOfView": list(self.out_of_view)}
        affines = {"PostopToTemplate": self.postop_to_template, "PreopToTemplate": self.preop_to_template}
        rest |= {key: affine.round(5).tolist() for key, affine in affines.items() if affine is not None}
        return sidecar | rest if whole else sidecar

    @classmethod
    def from_sidecar(cls, sidecar: dict) -> SessionResult:
        """Read the sidecar of a cavity's mask, as any release wrote it."""
        sites, findings = sidecar["Components"], sidecar["QC"]["Findings"]
        return cls(
            qc_status=sidecar["QC"]["Status"],
            basis=sidecar["Basis"],
            found=sidecar["CavityFound"],
            volume_mm3=sidecar["VolumeMm3"],
            side=sidecar["Side"],
            sites=tuple(Site(s["VolumeMm3"], s["Side"], tuple(s["CentreMm"]), s.get("Outlying", False)) for s in sites),
            findings=tuple(Finding(f["Check"], f["Level"], f.get("Value"), f.get("Message")) for f in findings),
            notes=tuple(sidecar["Notes"]),
            reviews=tuple(Review(r["Rating"], r["Comment"], r["Reviewer"]) for r in sidecar.get("Reviews", ())),
            out_of_view=tuple(sidecar.get("OutOfView", ())),
            postop_to_template=np.array(sidecar["PostopToTemplate"]) if "PostopToTemplate" in sidecar else None,
            preop_to_template=np.array(sidecar["PreopToTemplate"]) if "PreopToTemplate" in sidecar else None,
        )
