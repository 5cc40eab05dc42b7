"""A finished study: its tables, its maps, its model and its report."""

from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.data import MNI
from resectionprep.imaging.volume import Volume
from resectionprep.reports import citations, page
from resectionprep.reports.pictures import Picture
from resectionprep.system.files import write_json, write_text
from resectionprep.system.tables import write_table
from resectionprep.tle import maps, pictures, readers
from resectionprep.tle.cohort import Cohort
from resectionprep.tle.fitting import Trained
from resectionprep.tle.metrics import METRICS, against_null, score_rounds, summarise
from resectionprep.tle.model import save_model
from resectionprep.tle.outcome import Outcome, baseline
from resectionprep.tle.outputs import DISCLAIMER
from resectionprep.tle.planes import in_template
from resectionprep.tle.protocol import NEIGHBOURS, Protocol
from resectionprep.tle.rounds import FINAL, NULL, REAL, SITE, Round

BASELINE = "hippocampal volumes"


@dataclass(frozen=True, eq=False)
class Study:
    cohort: Cohort
    protocol: Protocol
    results: list[tuple[Round, Outcome]]

    @property
    def own(self) -> str:
        """The method that the study is about."""
        return f"network, {self.protocol.maps[0]}"

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each method, round and tested subject."""
        tables, ids, hippocampi = [], self.cohort.ids, self.cohort.hippocampi
        for part, outcome in (each for each in self.results if each[0].test):
            methods = {f"network, {part.map}": outcome.probabilities}
            if self.own in methods and part.kind != NULL:
                methods[BASELINE] = baseline(hippocampi, part)
            for method, probability in methods.items():
                who = {"participant_id": ids[part.test], "label": part.labels_of(part.test), "probability": probability}
                tables.append(pd.DataFrame({"kind": part.kind, "method": method, "round": part.name} | who))
        return pd.concat(tables, ignore_index=True)

    def tested(self, kind: str, method: str) -> pd.DataFrame:
        return self.predictions[(self.predictions.kind == kind) & (self.predictions.method == method)]

    @cached_property
    def scores(self) -> dict[str, pd.DataFrame]:
        """`score_rounds` of each method with the real labels."""
        methods = [*(f"network, {which}" for which in self.protocol.maps), BASELINE]
        return {method: score_rounds(self.tested(REAL, method)) for method in methods}

    def comparison(self) -> pd.DataFrame:
        tables = []
        for subgroup, inside in self.cohort.subgroups.items():
            negatives, positives = np.bincount(self.cohort.labels[inside], minlength=2)
            for method in self.scores:
                rows = self.tested(REAL, method)
                table = summarise(score_rounds(rows[rows.participant_id.isin(self.cohort.ids[inside])]))
                about = {"subgroup": subgroup, "positives": positives, "negatives": negatives, "method": method}
                tables.append(pd.DataFrame(about | dict(table.items())))
        return pd.concat(tables, ignore_index=True)

    def sites(self) -> pd.DataFrame:
        tables = []
        for method in (self.own, BASELINE):
            rows = self.tested(SITE, method)
            labels = rows.groupby("round").label
            about = {"positives": labels.sum(), "negatives": labels.count() - labels.sum(), "method": method}
            tables.append(pd.DataFrame(about).join(score_rounds(rows)))
        return pd.concat(tables).rename_axis("site").sort_index(kind="stable").reset_index()

    def choices(self) -> pd.DataFrame:
        rows = []
        for part, outcome in self.results:
            setting = asdict(self.protocol.settings[outcome.chosen])
            network = setting.pop("network")
            sizes = {key: ",".join(map(str, network[key])) for key in ("filters", "kernels")}
            rows.append({"kind": part.kind, "map": part.map, "round": part.name} | setting | sizes)
        return pd.DataFrame(rows)

    @cached_property
    def _mapped(self) -> tuple[list[Outcome], list[int]]:
        outcomes = [found for part, found in self.results if (part.kind, part.map) == (REAL, self.protocol.maps[0])]
        return outcomes, [self.protocol.settings[outcome.chosen].plane_mm for outcome in outcomes]

    def layer_map(self, kind: str, layer: int) -> Volume:
        """The sum over the repeats, each on the plane that it chose, scaled to at most 1."""
        outcomes, planes_mm = self._mapped
        total = in_template([getattr(outcome, kind)[layer] for outcome in outcomes], planes_mm)
        return total.with_data(total.data / max(np.abs(total.data).max(), 1e-12))

    def write_maps(self, folder: Path) -> list[Picture]:
        planes_mm, shown = Counter(self._mapped[1]).most_common(2), []
        chosen = " and ".join(
            f"y = {y_mm} mm (chosen in {n} of {self.protocol.repeats} splits)" for y_mm, n in planes_mm
        )
        folder.mkdir()
        for kind, text in pictures.MAP_KINDS.items():
            volumes = {name: self.layer_map(kind, n) for n, name in enumerate(self.protocol.settings[0].network.layers)}
            for name, volume in volumes.items():
                maps.save(volume, folder / f"space-{MNI}_desc-{name}_{kind}.nii.gz")
            rows = [
                [(f"{name}, y = {y_mm}", y_mm, volume) for name, volume in volumes.items()] for y_mm, _ in planes_mm
            ]
            text += " Red and yellow mark what set the test subjects' classes apart." * (kind == "evidence")
            shown.append(pictures.on_template(kind.capitalize(), f"{text} Each layer, at {chosen}.", rows))
        return shown

    def write_model(self, folder: Path) -> None:
        outcome = next(found for part, found in self.results if part.kind == FINAL)
        setting, (negative, positive) = self.protocol.settings[outcome.chosen], self.cohort.class_names
        about = {"map": self.protocol.maps[0], "positive": positive, "negative": negative}
        scans = sorted(member.entry["SHA256"] for member in self.cohort.members)
        save_model(folder, Trained(setting.network, outcome.weights), setting, **about, trained_on=scans)

    def methods(self) -> str:
        protocol, (negative, positive) = self.protocol, np.bincount(self.cohort.labels)
        searched = (
            f"A {protocol.folds}-fold search in the training part chose among {len(protocol.settings)} settings. "
        )
        return (
            f"A {protocol.architecture.upper()} [@gleichgerrcht] classified {positive} against {negative} subjects by "
            f"one coronal plane of their {protocol.maps[0]} maps, in pixels of {protocol.pixel_mm} mm and adjusted for "
            f"head size, in {protocol.repeats} stratified 80/20 splits. {searched * (protocol.fits_per_round > 1)}"
            f"Each fit's training data were balanced by SMOTE [@smote] with k = {NEIGHBOURS}. "
            + f"The same procedure on {protocol.permutations} shuffles of the labels gave the null. "
            * bool(protocol.permutations)
            + "Logistic regression on hippocampal volumes, in the same splits, was the baseline."
        )

    def write(self, folder: Path, ratings: pd.DataFrame | None, methods: list[str]) -> None:
        """All of the study's files, into an empty `folder`."""
        null = score_rounds(self.tested(NULL, self.own))
        tables = {
            "metrics": against_null(self.scores[self.own], null),
            "comparison": self.comparison(),
            "predictions": self.predictions,
            "choices": self.choices(),
        }
        if self.cohort.question.site_column:
            tables["sites"] = self.sites()
        if ratings is not None:
            tables["readers"] = readers.compare(ratings, self.cohort, self.tested(REAL, self.own))
        for name, table in tables.items():
            write_table(table, folder / f"{name}.tsv", digits=6)
        question = asdict(self.cohort.question) | {"table": self.cohort.question.table.name}
        about = {"question": question, "protocol": asdict(self.protocol), "left_out": self.cohort.left_out}
        write_json(folder / "study.json", about)
        self.write_model(folder / "model")
        text, references = citations.cite([*methods, self.methods()])
        html = page.render(
            "tle/group.html",
            disclaimer=DISCLAIMER,
            study=self,
            names=METRICS,
            tables=tables,
            counts=np.bincount(self.cohort.labels),
            gain=self.scores[self.own].auc - self.scores[BASELINE].auc,
            spread=pictures.spread(self.scores | ({"shuffled labels": null} if len(null) else {})),
            maps=self.write_maps(folder / "maps"),
            methods=text,
            references=references,
        )
        write_text(folder / "report.html", html)
