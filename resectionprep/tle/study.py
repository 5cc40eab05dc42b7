"""A finished study: its tables, its maps, its model and its report."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from resectionprep.group.statistics import Adjustment
from resectionprep.reports import citations, page
from resectionprep.system.files import write_json, write_text
from resectionprep.system.tables import write_table
from resectionprep.tle import pictures, readers
from resectionprep.tle.cohort import Cohort, Inputs
from resectionprep.tle.fitting import Trained
from resectionprep.tle.metrics import METRICS, against_null, score_rounds, summarise
from resectionprep.tle.model import save_model, save_plane_network
from resectionprep.tle.outcome import Outcome, linear, logistic
from resectionprep.tle.outputs import DISCLAIMER
from resectionprep.tle.places import template_places
from resectionprep.tle.protocol import NEIGHBOURS, Protocol
from resectionprep.tle.reference import Reference
from resectionprep.tle.rounds import FINAL, NULL, REAL, SITE, Round
from resectionprep.tle.study_maps import write_maps
from resectionprep.tle.whole_map import WHOLE_MAP_METHODS, WholeMap

BASELINE, LINEAR, COVARIATES = "hippocampal volumes", "linear model", "covariates alone"


@dataclass(frozen=True, eq=False)
class Study:
    cohort: Cohort
    protocol: Protocol
    inputs: Inputs
    results: list[tuple[Round, Outcome]]

    def _name(self, which: str) -> str:
        return f"{'whole map' if self.protocol.whole_map else 'network'}, {which}"

    @property
    def own(self) -> str:
        """The method that the study is about."""
        return self._name(self.protocol.maps[0])

    def _baselines(self, part: Round) -> dict[str, np.ndarray]:
        found = {BASELINE: logistic(*part.adjusted(self.cohort.hippocampi, part.train, part.test), part)}
        if self.protocol.whole_map:
            found[LINEAR] = linear(self.inputs.cubes[part.map], part)
        if self.cohort.question.covariates:
            found[COVARIATES] = logistic(part.covariates_of(part.train), part.covariates_of(part.test), part)
        return found

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each method, round and tested subject."""
        tables, ids = [], self.cohort.ids
        for part, outcome in (each for each in self.results if each[0].test):
            methods = {self._name(part.map): outcome.probabilities}
            if self.own in methods and part.kind != NULL:
                methods |= self._baselines(part)
            for method, probability in methods.items():
                who = {"participant_id": ids[part.test], "label": part.labels_of(part.test), "probability": probability}
                tables.append(pd.DataFrame({"kind": part.kind, "method": method, "round": part.name} | who))
        return pd.concat(tables, ignore_index=True)

    def tested(self, kind: str, method: str) -> pd.DataFrame:
        return self.predictions[(self.predictions.kind == kind) & (self.predictions.method == method)]

    @cached_property
    def scores(self) -> dict[str, pd.DataFrame]:
        """`score_rounds` of each method with the real labels."""
        methods = dict.fromkeys([*map(self._name, self.protocol.maps), *self.predictions.method])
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
        for method in self.predictions.method[self.predictions.kind == SITE].unique():
            rows = self.tested(SITE, method)
            labels = rows.groupby("round").label
            about = {"positives": labels.sum(), "negatives": labels.count() - labels.sum(), "method": method}
            tables.append(pd.DataFrame(about).join(score_rounds(rows)))
        return pd.concat(tables).rename_axis("site").sort_index(kind="stable").reset_index()

    def choices(self) -> pd.DataFrame:
        rows = []
        for part, outcome in self.results:
            setting = asdict(self.protocol.settings[outcome.chosen])
            network, _ = setting.pop("network"), setting.pop("stop_loss")
            sizes = {key: ",".join(map(str, network[key])) for key in ("filters", "kernels")}
            rows.append({"kind": part.kind, "map": part.map, "round": part.name} | setting | sizes)
        return pd.DataFrame(rows)

    def write_model(self, folder: Path) -> None:
        """Fitted to everyone."""
        cohort, which, controls = self.cohort, self.protocol.maps[0], self.cohort.labels == 0
        about: dict = dict(zip(("negative", "positive"), cohort.class_names, strict=True))
        about |= {"map": which, "covariates": cohort.coding.categories}
        parts: dict = {
            "reference": Reference.of(self.inputs.cubes["unsmoothed"][controls], cohort.covariates[controls])
        }
        if self.protocol.whole_map:
            parts["places"] = places = template_places()
            measures = places.measure(self.inputs.cubes[which])
            parts["whole_map"] = WholeMap.fit(measures, places.regions, cohort.labels, cohort.covariates)
        else:
            outcome = next(found for part, found in self.results if part.kind == FINAL)
            setting = self.protocol.settings[outcome.chosen]
            planes = self.inputs.planes[which][self.protocol.planes.index(setting.plane_mm)]
            parts["adjustment"], about["plane_mm"] = Adjustment.fit(planes, cohort.covariates), setting.plane_mm
            save_plane_network(folder, Trained(setting.network, outcome.weights), setting)
        save_model(folder, parts, **about, trained_on=sorted(member.entry["SHA256"] for member in cohort.members))

    def methods(self) -> str:
        protocol, (negative, positive) = self.protocol, np.bincount(self.cohort.labels)
        task = f"classified {positive} against {negative} subjects in {protocol.repeats} stratified 80/20 splits"
        if protocol.whole_map:
            text = [f"A model of the whole {protocol.maps[0]} map, adjusted for head size, {task}. {WHOLE_MAP_METHODS}"]
        else:
            text = [
                f"A {protocol.architecture.upper()} [@gleichgerrcht] {task}, by one coronal plane of their "
                f"{protocol.maps[0]} maps, in pixels of {protocol.pixel_mm} mm and adjusted for head size.",
                f"A {protocol.folds}-fold search in the training part chose among {len(protocol.settings)} settings."
                * (protocol.fits_per_round > 1),
                f"Each fit's training data were balanced by SMOTE [@smote] with k = {NEIGHBOURS}.",
                f"Training stopped once its loss was under {protocol.stop_loss:g}." * bool(protocol.stop_loss),
            ]
        if names := ", ".join(self.cohort.coding.categories):
            text.append(f"The linear effects of {names} were removed, as estimated in each fit's training subjects.")
        if protocol.permutations:
            text.append(f"The same procedure on {protocol.permutations} shuffles of the labels gave the null.")
        text.append("Logistic regression on hippocampal volumes, in the same splits, was the baseline.")
        return " ".join(filter(None, text))

    def write(self, folder: Path, ratings: pd.DataFrame | None, methods: list[str]) -> None:
        """All of the study's files, into an empty `folder`."""
        null = score_rounds(self.tested(NULL, self.own))
        tables = {
            "metrics": against_null(self.scores[self.own], null),
            "comparison": self.comparison(),
            "predictions": self.predictions,
        }
        if not self.protocol.whole_map:
            tables["choices"] = self.choices()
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
        own = [found for part, found in self.results if (part.kind, part.map) == (REAL, self.protocol.maps[0])]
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
            alone=self.scores[COVARIATES].auc.mean() if COVARIATES in self.scores else None,
            maps=write_maps(own, self.protocol, folder / "maps"),
            methods=text,
            references=references,
        )
        write_text(folder / "report.html", html)
