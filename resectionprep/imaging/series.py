"""Telling the T1-weighted series of a visit from the others, by what dcm2niix read of their headers."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib

_FEWEST_SLICES = 15
_LONGEST_GRADIENT_ECHO_S, _LONGEST_ECHO_S, _LONGEST_REPETITION_S = 0.015, 0.045, 1.0
_INVERSION_S = (0.3, 1.8)  # STIR's is shorter. That of FLAIR and of MP2RAGE's second image is longer.
_T1_NAME = re.compile(r"(?<![a-z])(3d|[se]|ax|sag|cor|tra)?t1(?!\d)|mp2?.?rage|spgr|bravo|(?<![a-z])(3d)?tf[el]")
# These have the timing of a T1w, or a name that holds one of its names.
_OTHER_NAME = re.compile(r"(?<![a-z])(t2|tof|mra|angio|ciss|fiesta|inv.?[12]|(t1|b0|b1|field).?map|scout|locali[sz]er)")
_NOT_MAGNITUDE = {"P", "PHASE", "REAL", "IMAGINARY"}
_COMBINED = {"UNI", "MEAN", "RMS"}  # The one image that the scanner makes of MP2RAGE's inversions or of several echoes.
_IDENTIFIERS = ("PatientName", "PatientID", "AccessionNumber")


@dataclass(frozen=True, eq=False)
class Series:
    """One converted `image`, and its BIDS sidecar as `header`. Each echo of a series is an image of its own."""

    image: Path
    header: dict
    shape: tuple[int, ...]

    @classmethod
    def read(cls, image: Path) -> "Series":
        """dcm2niix copies text in the scanner's own encoding, so the sidecar may be neither UTF-8 nor strict JSON."""
        text = image.with_suffix(".json").read_text(encoding="utf-8", errors="replace")
        return cls(image, json.loads(text, strict=False), nib.load(image).shape)

    @property
    def description(self) -> str:
        """The name that was typed at the scanner, less any characters that could not be decoded."""
        text = self.header.get("SeriesDescription") or self.header.get("ProtocolName") or ""
        return " ".join(re.sub(r"\x1b\$.*?(\x1b\(.|$)|[\x00-\x1f\ufffd]", " ", text).split())

    @property
    def title(self) -> str:
        """Its number, description and timing, for reports. A description that names the patient is left out."""
        private = re.findall(r"[^\W_]{2,}", " ".join(str(self.header.get(key, "")) for key in _IDENTIFIERS))
        named = self.description and not any(word.casefold() in self.description.casefold() for word in private)
        times = {"TR": "RepetitionTime", "TE": "EchoTime", "TI": "InversionTime"}
        details = [f"{name} {self.header[key] * 1000:.4g} ms" for name, key in times.items() if self.header.get(key)]
        number, details = self.header.get("SeriesNumber", 0), [f"{self.shape[2]} slices", *details]
        return f"series {number}" + f' "{self.description}"' * bool(named) + f" ({', '.join(details)})"

    @property
    def key(self) -> str:
        """What tells it from the other series of its visit."""
        return self.image.stem.split("_", 2)[2]

    @property
    def date(self) -> str:
        """The day of the scan as YYYY-MM-DD; empty if the header does not give it."""
        day = re.match(r"[^_]*_((?:19|20)\d\d)(\d\d)(\d\d)", self.image.name)  # As `dicom` has it named.
        return "-".join(day.groups()) if day else ""

    @property
    def types(self) -> set[str]:
        return {*self.header.get("ImageType", ()), *self.header.get("ImageTypeText", ())}

    @property
    def echo_s(self) -> float:
        return self.header.get("EchoTime", 0)

    @property
    def sequence(self) -> str:
        return f"{self.header.get('ScanningSequence', '')} {self.header.get('SequenceVariant', '')}"

    @property
    def fault(self) -> str | None:
        """Why it cannot be a T1w of the head, whatever it is called; None if it could be one."""
        if (modality := self.header.get("Modality", "MR")) != "MR":
            return f"is {'PET' if modality == 'PT' else modality}, not MRI"
        if min(self.shape[:3]) < _FEWEST_SLICES:
            return f"has fewer than {_FEWEST_SLICES} slices, so give the folder with all of them"
        if self.types & {"P", "PHASE"}:
            return "is a phase image"
        if self.echo_s > _LONGEST_ECHO_S:
            return "is not T1-weighted, as its echo time is too long"
        return None

    @property
    def named_t1(self) -> bool:
        return bool(_T1_NAME.search(self.description.lower()))

    @property
    def t1_weighted(self) -> bool:
        """Whether its timing is that of a T1w. Only where the header has no timing does the name decide."""
        repetition_s, inversion_s = self.header.get("RepetitionTime"), self.header.get("InversionTime")
        if self.fault or len(self.shape) > 3 or _OTHER_NAME.search(self.description.lower()):
            return False
        if not (self.echo_s and repetition_s):
            return self.named_t1
        if "EP" in self.sequence or ("GR" in self.sequence and self.echo_s > _LONGEST_GRADIENT_ECHO_S):
            return False
        if inversion_s and "UNI" not in self.types:
            return _INVERSION_S[0] <= inversion_s <= _INVERSION_S[1]
        return repetition_s <= _LONGEST_REPETITION_S or "GR" in self.sequence

    @property
    def derived(self) -> bool:
        """Whether it is a reformat or the like, made from another series."""
        return "DERIVED" in self.types and not self.types & _COMBINED

    def echoes(self, visit: list["Series"]) -> list["Series"]:
        """The images of the `visit` that belong to the same DICOM series, this one included."""
        keys = ("SeriesInstanceUID", "SeriesNumber")
        return [other for other in visit if all(other.header.get(key) == self.header.get(key) for key in keys)]


def candidates(visit: list[Series]) -> list[Series]:
    """The images that could equally be the visit's T1w: one where that is clear, and none if there is no T1w."""
    usable = [image for image in visit if not image.fault]
    first_echoes = [image for image in usable if image.echo_s == min(e.echo_s for e in image.echoes(usable))]
    found = [image for image in first_echoes if all(echo.t1_weighted for echo in image.echoes(usable))]
    for preferred in (
        lambda image: not image.types & _NOT_MAGNITUDE,
        lambda image: not image.derived,
        lambda image: image.types & _COMBINED,
        lambda image: image.named_t1,
        lambda image: image.header.get("MRAcquisitionType") == "3D",
    ):
        found = list(filter(preferred, found)) or found
    # A series that was given alone is the user's choice, and the pipeline checks the picture's own contrast.
    return found or (first_echoes if first_echoes and first_echoes[0].echoes(visit) == visit else [])
