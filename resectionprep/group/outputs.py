"""Writing the group level's files."""

import base64
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from resectionprep.bids import derivatives
from resectionprep.bids.dataset import Selection
from resectionprep.bids.members import ORDER, Member, members_in_order
from resectionprep.data import MNI
from resectionprep.errors import MissingInputError, NothingMatchedError
from resectionprep.group import figures, maps, methods, tables
from resectionprep.group.figures import Drawn
from resectionprep.group.maps import OutcomeMap, Placed
from resectionprep.group.outcomes import VOLUME, Analysis, Question
from resectionprep.group.participants import read_participants
from resectionprep.imaging.volume import Volume
from resectionprep.reports import citations, page
from resectionprep.system.files import atomic, remove, sidecar_of, write_json, write_text
from resectionprep.system.tables import write_table

log = logging.getLogger(__name__)

_MAP = f"group_space-{MNI}_label-resection_desc-{{}}.nii.gz"
_OURS = ("group_*_volumes.tsv", "group_*_measures.tsv", "group_*_statistics.tsv", _MAP.format("*")[:-6] + "*")
_MIRRORED = "with right-sided operations flipped to the left"


@dataclass(frozen=True, eq=False)
class _Results:
    """`patients` are those with numbers, by participant. The last three are None without an outcome."""

    patients: pd.DataFrame
    placed: dict[str, Placed]
    analysis: Analysis | None
    effects: pd.DataFrame | None
    found: OutcomeMap | None


def _joined(table: pd.DataFrame, file: Path | None) -> pd.DataFrame:
    """The table of patients with the user's columns. One that has the name of one of ours ends in `_participants`."""
    if file is None:
        return table
    theirs = read_participants(file)
    if unlisted := sorted(set(table["participant_id"]) - set(theirs.index)):
        log.warning("%s has no row for %s", file.name, ", ".join(unlisted))
    return table.join(theirs, on="participant_id", rsuffix="_participants")


def _write_tables(cohort: list[Member], out_dir: Path) -> Iterator[Path]:
    kinds = [(output, dict[str, str]()) for output in ("volumes", "operation_volumes", *tables.EXTRAS)]
    kinds += [("volumes", {"seg": name}) for name in sorted({name for member in cohort for name in member.atlases})]
    for output, changes in kinds:
        if (table := tables.stacked(cohort, output, **changes)) is not None:
            yield write_table(
                table, out_dir / f"group_{derivatives.stem('', '', output, **changes).split('_', 2)[2]}.tsv"
            )


def _write_map(out_dir: Path, name: str, volume: Volume, about: str, **facts: object) -> list[Path]:
    with atomic(path := out_dir / _MAP.format(name)) as partial:
        volume.save(partial)
    return [path, write_json(sidecar_of(path), {"Description": about} | facts)]


def _write_outcome(out_dir: Path, analysis: Analysis, effects: pd.DataFrame, found: OutcomeMap) -> Iterator[Path]:
    for name, table in {"outcome": effects, "baseline": analysis.table_1(), "flow": analysis.flow()}.items():
        yield write_table(table, out_dir / f"group_desc-{name}_statistics.tsv", "%.6g")
    for name, volume, about in (
        ("outcomet_statmap", found.t, "t of each voxel's removal against the outcome"),
        ("outcomep_statmap", found.p, "Two-sided p, corrected for all tested voxels; 1 where none was tested"),
        ("tested_statmap", found.resected, "The number of patients resected at each voxel that was tested"),
    ):
        yield from _write_map(out_dir, name, volume, f"{about}, {_MIRRORED}.", Patients=found.patients)


def _figures(results: _Results, overlap: Volume, flipped: Volume) -> Iterator[Drawn]:
    analysis, found, count, share = results.analysis, results.found, len(results.placed), "Share of patients"
    if overlap.data.any():
        levels = figures.levels_of(overlap)
        rows = {f"As operated (n = {count})": overlap, f"Flipped left (n = {count})": flipped}
        yield Drawn(
            "overlap", f"How often each place was resected; below, {_MIRRORED}.", figures.slices(rows, levels, share)
        )
        yield Drawn(
            "glassbrain", "The greatest share of patients along each line of sight.", figures.glass_brain(overlap)
        )
    sided = results.patients[results.patients["side"].isin(("left", "right"))]
    if len(sided):
        about = f"The mean percentage removed of each region on the operated side, in {len(sided)} patients."
        yield Drawn("cortex", about, figures.cortex(sided))
        yield Drawn("heatmap", "What each patient lost on the operated side.", figures.heat_map(sided, analysis))
    if not (analysis and found and results.effects is not None):
        return
    if results.effects["effect"].notna().any():
        about = "The strongest effects. A filled dot is significant after correction (p < 0.05)."
        yield Drawn("forest", about, figures.forest(results.effects, analysis))
    groups = {}
    for number, name in enumerate(analysis.outcome.groups):
        own = [
            results.placed[who]
            for who, y in analysis.outcome.values.items()
            if y == 1 - number and who in results.placed
        ]
        groups[f"{name} (n = {len(own)})"] = maps.frequency(own, flipped=True)
    if groups and overlap.data.any():
        yield Drawn(
            "overlapbyoutcome", f"Resections by outcome, {_MIRRORED}.", figures.slices(groups, levels, share, "IC")
        )
    if found.resected.data.any():
        levels, significant = figures.levels_of(found.resected), found.p.with_data((found.p.data < 0.05).view("u1"))
        about = (
            f"Where removal goes with {analysis.outcome.groups[0] if groups else 'a higher ' + analysis.outcome.name} "
            f"(red). {significant.data.sum():,} voxels are significant (corrected) and outlined. I is ipsilateral."
        )
        yield Drawn("outcomemap", about, figures.slices({"Outcome": found.t}, levels, "t", "IC", significant))
        about = "Where enough patients were resected, and enough spared, for a test. Nothing is known of the rest."
        yield Drawn("tested", about, figures.slices({"Tested": found.resected}, levels, "Patients resected", "IC"))


def _encoded(path: Path) -> str | None:
    return base64.b64encode(path.read_bytes()).decode() if path.exists() else None


def _listings(results: _Results) -> list[tuple[str, list, list]]:
    if results.analysis is None or results.effects is None:
        return []
    tested = results.effects.dropna(subset="effect")
    rows = [
        [figures.title_of(r.measure), r.n, figures.effect_text(r, results.analysis.outcome.binary)]
        + [figures.p_text(p) for p in (r.p, r.p_corrected)]
        for r in tested.itertuples()
    ]
    flow, first = results.analysis.flow().drop(columns="participant_ids"), results.analysis.table_1()
    kind = "Odds ratio" if results.analysis.outcome.binary else "Change"
    return [
        ("Who was analysed", ["", "Patients"], flow.to_numpy().tolist()),
        ("Table 1", ["", *first.columns[1:]], first.to_numpy().tolist()),
        ("Effects, for 10 points, mm or ml more removed", ["Measure", "n", f"{kind} (95%)", "p", "Corrected p"], rows),
    ]


def _write_report(
    out_dir: Path, cohort: list[Member], results: _Results, drawn: dict[Path, str], text: list[str]
) -> None:
    listed, (paragraphs, references) = (
        sorted(cohort, key=lambda member: ORDER.index(member.status)),
        citations.cite(text),
    )
    counts, mapped = (
        Counter(member.status for member in listed),
        [m for m in cohort if f"sub-{m.label}" in results.placed],
    )
    html = page.render(
        "reports/group.html",
        rows=[(m, m.processed and _encoded(derivatives.thumbnail(out_dir, m.label, m.session))) for m in listed],
        counts=counts.items(),
        listings=_listings(results),
        figures=[(path.stem, caption, _encoded(path)) for path, caption in drawn.items()],
        unmapped=sorted({f"sub-{member.label}" for member in cohort} - set(results.placed)),
        affine=sum(one.registration == "affine" for one in results.placed.values()),
        estimated=len({member.label for member in mapped if member.result.estimated}),
        methods=paragraphs,
        references=references,
    )
    write_text(out_dir / "group.html", html)
    log.info("%s. See %s", ", ".join(f"{count} {status}" for status, count in counts.items()), out_dir / "group.html")


def _report(cohort: list[Member]) -> None:
    """Log who has no numbers and why, and ask for the order of sessions where that is unknown."""
    for member in cohort:
        if not member.processed:
            log.warning("sub-%s: %s. %s", member.label, member.status, member.remark)
        elif member.result.usable and member.result.side not in ("left", "right"):
            log.warning("sub-%s ses-%s has no one side, so no ipsi_ or contra_ values", member.label, member.session)
    if unordered := [f"sub-{member.label} ses-{member.session}" for member in cohort if not member.ordered]:
        raise NothingMatchedError(
            f"It is not known which post-op session came first: {', '.join(unordered)}. These patients are n/a in the "
            "table of patients, and not in the maps. Give each session an acq_time in the subject's sessions.tsv, "
            "or list the sessions in order of time after --postop-session."
        )


def write_group(
    bids_dir: Path,
    out_dir: Path,
    labels: list[str],
    selection: Selection,
    estimated: bool,
    participants: Path | None,
    question: Question,
) -> None:
    """Nothing is written until the question is known to be sound. Files of an earlier question are removed."""
    if not (out_dir / "dataset_description.json").exists():
        raise MissingInputError(f"{out_dir} has no results: run the participant level first.")
    derivatives.require_ours(out_dir)
    cohort = [member for label in labels for member in members_in_order(bids_dir, out_dir, label, selection)]
    table = _joined(ours := tables.wide_table(cohort, estimated), participants)
    analysis, placed = Analysis.of(table, question) if question.outcome else None, maps.place(cohort)
    tests = (analysis, analysis.effects(list(ours)), maps.outcome_map(analysis, placed)) if analysis else None
    measured = ours[ours.get(VOLUME, pd.Series(index=ours.index)).notna()].set_index("participant_id")
    results = _Results(measured, placed, *tests or (None, None, None))

    derivatives.ignore_extras(out_dir)
    written = [*_write_tables(cohort, out_dir), write_table(table, out_dir / "group_seg-DKT_desc-patients_volumes.tsv")]
    facts: dict = {"Included": {name: one.registration for name, one in placed.items()}}
    facts["LeftOut"] = [f"sub-{label}" for label in labels if f"sub-{label}" not in placed]
    overlap, flipped = (maps.frequency(placed.values(), flipped) for flipped in (False, True))
    written += _write_map(out_dir, "frequency_probseg", overlap, "Resection frequency", **facts)
    written += _write_map(out_dir, "frequencyleft_probseg", flipped, f"Resection frequency, {_MIRRORED}", **facts)
    written += _write_outcome(out_dir, *tests) if tests else ()
    with figures.style():
        drawn = {one.save(out_dir / "figures"): one.caption for one in _figures(results, overlap, flipped)}
    text = methods.paragraphs(ours, list(tables.representative(cohort, estimated).values()), tests)
    for name in ("group_methods.md", "logs/CITATION.md"):
        write_text(out_dir / name, citations.markdown(text))
    _write_report(out_dir, cohort, results, drawn, text)
    written += [*drawn, *(path.with_suffix(".pdf") for path in drawn)]
    remove(*{path for pattern in (*_OURS, "figures/group_desc-*") for path in out_dir.glob(pattern)} - set(written))
    _report(cohort)
