"""The participant's PDF: two A4 pages, or one for each of several post-op sessions; and one for the user's extras."""

import base64
import io
from html import escape
from pathlib import Path

from matplotlib import get_data_path

from resectionprep import __version__
from resectionprep.data import DATA
from resectionprep.reports.content import DISCLAIMER, number, sum_row
from resectionprep.system.resources import environment

# ReportLab runs code from the home folder on import, and crashes if that cannot be read.
with environment("HOME", str(DATA)):
    from reportlab import rl_config
    from reportlab.lib.pagesizes import A4
    from reportlab.lib.styles import ParagraphStyle
    from reportlab.pdfbase.pdfmetrics import registerFont
    from reportlab.pdfbase.ttfonts import TTFont
    from reportlab.platypus import Flowable, Image, KeepInFrame, PageBreak, Paragraph, SimpleDocTemplate, Spacer, Table

rl_config.useA85 = False  # Its ASCII encoding of pictures is slow, and of no use.

# Helvetica has Western letters only, and file names are the user's.
registerFont(TTFont("DejaVu", Path(get_data_path()) / "fonts/ttf/DejaVuSans.ttf"))

_MARGIN = 40
_WIDTH, _HEIGHT = A4[0] - 2 * _MARGIN - 12, A4[1] - 2 * _MARGIN - 12
_MOST_ROWS = 12
_BODY = ParagraphStyle("body", fontName="Helvetica", fontSize=9, leading=12, textColor="#1d2430")
_QUIET = ParagraphStyle("quiet", _BODY, fontSize=7.5, leading=10, textColor="#566173")
_NAMES = ParagraphStyle("names", _QUIET, fontName="DejaVu", fontSize=7)
_HEADING = ParagraphStyle("heading", _BODY, fontName="Helvetica-Bold", fontSize=10.5, spaceBefore=9, spaceAfter=3)
_TITLE = ParagraphStyle("title", _HEADING, fontSize=15, leading=19, spaceBefore=0)
_TINTS = {"warn": "#fff6e0", "fail": "#fdecea"}


def _picture(picture: dict) -> list[Flowable]:
    image = Image(io.BytesIO(base64.b64decode(picture["jpeg_base64"])), _WIDTH, 10 * _WIDTH, kind="proportional")
    title = [Paragraph(escape(picture["title"]), _HEADING)] if picture["title"] else []
    image.hAlign = "LEFT"
    return [*title, image, Paragraph(escape(picture["caption"]), _QUIET)]


def _table(title: str, rows: list[list], shares: list[float]) -> list[Flowable]:
    style = [
        ("FONT", (0, 0), (-1, -1), "Helvetica", 8.5, 10),
        ("FONT", (0, 0), (-1, 0), "Helvetica-Bold", 8.5, 10),
        ("VALIGN", (0, 0), (-1, -1), "MIDDLE"),
        ("ALIGN", (1, 0), (-1, -1), "RIGHT"),
        ("LINEBELOW", (0, 0), (-1, -1), 0.3, "#d8dde5"),
        *((f"{edge}PADDING", (0, 0), (-1, -1), 2) for edge in ("TOP", "BOTTOM", "LEFT")),
    ]
    widths = [share * _WIDTH for share in shares]
    return [Paragraph(escape(title), _HEADING), Table(rows, widths, style=style, hAlign="LEFT")]


def _volumes(title: str, regions: list[dict]) -> list[Flowable]:
    rows: list[list] = [["Region", "Before (ml)", "Removed (ml)", "Remnant (ml)", "Removed (%)", "90% interval"]]
    if len(regions) > _MOST_ROWS:
        regions, more = regions[: _MOST_ROWS - 1], regions[_MOST_ROWS - 1 :]
        regions.append(sum_row("And more, in the TSV file", sum(row["resected_mm3"] or 0 for row in more)))
    for row in regions:
        name = Paragraph(f"{row['title']} <font size=6.5 color='#566173'>&nbsp;{row['name']}</font>", _BODY)
        volumes = (row[f"{part}_mm3"] for part in ("preop", "resected", "remnant"))
        sizes = (number(mm3 and mm3 / 1000, 2) for mm3 in volumes)
        rows.append([name, *sizes, number(row["resected_percent"], 1), row["interval"]])
    return _table(title, rows, [0.39, 0.11, 0.13, 0.13, 0.12, 0.12])


def _is_target(picture: dict) -> bool:
    return picture["title"].startswith("Target")


def _extras(section: dict) -> list[Flowable]:
    """What the user brought: targets, tracts, contacts and atlases."""
    parts = []
    for title, headings, rows in section["listings"]:
        cells = [[Paragraph(escape(name), _NAMES), *values] for name, *values in rows]
        parts += _table(title, [headings, *cells], [0.44, *[0.56 / (len(headings) - 1)] * (len(headings) - 1)])
    return parts + [part for picture in filter(_is_target, section["pictures"]) for part in _picture(picture)]


def _pages(label: str, section: dict) -> tuple[list[Flowable], list[Flowable]]:
    first = [Paragraph(escape(f"sub-{label}, ses-{section['session']}: {section['headline']}"), _TITLE)]
    for note in section["notes"]:
        tinted = ParagraphStyle("note", _BODY, backColor=_TINTS[note["level"]], borderPadding=3, spaceBefore=8)
        first.append(Paragraph(f"<b>{escape(note['lead'])}</b> {escape(note['text'])}", tinted))
    names, values = zip(*section["figures"], strict=True)
    cells = [[Paragraph(escape(n), _QUIET) for n in names], [Paragraph(f"<b>{escape(v)}</b>", _BODY) for v in values]]
    boxed = [("BOX", (0, 0), (-1, -1), 0.5, "#d8dde5"), ("BACKGROUND", (0, 0), (-1, -1), "#f1f3f7")]
    first += [Spacer(0, 8), Table(cells, [_WIDTH / len(names)] * len(names), style=boxed, hAlign="LEFT")]
    outline, series, *others = (picture for picture in section["pictures"] if not _is_target(picture))
    first += [*_picture(outline), Spacer(0, 4), *_picture(series)]
    for title, regions in section["tables"]:
        first += _volumes(title, regions)
    first.append(Paragraph(escape(section["totals"]), _QUIET))
    second = [part for picture in others for part in _picture(picture)]
    if section["checks"]:
        second += _table("Quality checks", [["Check", "Value", "Result"], *section["checks"]], [0.7, 0.15, 0.15])
    return [*first, Spacer(0, 8), Paragraph("<br/>".join(map(escape, section["inputs"])), _NAMES)], second


def write_pdf(path: Path, label: str, sections: list[dict]) -> Path:
    count = 2 if len(sections) == 1 else 1
    pages = [page for section in sections for page in (*_pages(label, section)[:count], _extras(section)) if page]

    def footer(canvas: object, document: SimpleDocTemplate) -> None:
        line = Paragraph(f"sub-{label}, page {document.page}. resectionprep {__version__}. {DISCLAIMER}", _QUIET)
        line.wrapOn(canvas, _WIDTH, _MARGIN)
        line.drawOn(canvas, _MARGIN + 6, 24)

    margins = {f"{edge}Margin": _MARGIN for edge in ("left", "right", "top", "bottom")}
    document = SimpleDocTemplate(str(path), pagesize=A4, title=f"sub-{label}: resection", invariant=True, **margins)
    story = [part for page in pages for part in (PageBreak(), KeepInFrame(_WIDTH, _HEIGHT, page, mode="shrink"))]
    document.build(story[1:], onFirstPage=footer, onLaterPages=footer)
    return path
