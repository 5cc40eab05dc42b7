"""The methods text of a whole cohort."""

import pandas as pd

from resectionprep import __version__
from resectionprep.bids.members import Member
from resectionprep.bids.records import Record
from resectionprep.group.maps import OutcomeMap
from resectionprep.group.outcomes import VOLUME, Analysis, fewest
from resectionprep.group.statistics import PERMUTATIONS
from resectionprep.qc import ACCEPTED

_ADJUSTED = {VOLUME: "the total volume removed", "estimated": "whether the pre-operative anatomy was estimated"}


def _listed(counts: pd.Series) -> str:
    return "; ".join(f"{reason}, {count}" for reason, count in counts.items())


def _cohort(patients: pd.DataFrame, versions: pd.Series) -> str:
    reasons = patients["excluded_because"].str.partition(":")[0]
    used, left_out = patients[reasons == "n/a"], reasons[reasons != "n/a"].value_counts()
    text = f"Of {len(patients)} patients, {len(used)} had a usable result"
    text += f". The others were left out ({_listed(left_out)})." if len(left_out) else "."
    text += (
        f" Of those used, {(used['rating'] != 'n/a').sum()} had their outline rated by a reviewer, "
        f"{used['basis'].str.startswith('user').sum()} had it corrected or drawn by a person, "
        f"{(used['status'] == ACCEPTED).sum()} were accepted after failing automatic quality control, and "
        f"{used['basis'].str.contains('estimated').sum()} had values estimated without a pre-operative scan."
    )
    made = " and ".join(f"{version} ({count} patients)" for version, count in versions.items())
    return text + f" Results were made by resectionprep {made}, and gathered by {__version__}." * bool(made)


def _statistics(analysis: Analysis, effects: pd.DataFrame, found: OutcomeMap) -> str:
    outcome, count = analysis.outcome, len(analysis.patients)
    groups = " against ".join(f"{name} ({(outcome.values == 1 - n).sum()})" for n, name in enumerate(outcome.groups))
    adjusted = " and ".join(_ADJUSTED.get(name, name) for name in analysis.covariates)
    lacking = analysis.left_out[analysis.left_out.str.startswith("no ")].value_counts()
    return (
        f"The outcome was {groups or outcome.name}, in {count} patients"
        + f" (not analysed: {_listed(lacking)})" * bool(len(lacking))
        + f". It was related to each of {effects['p_corrected'].count()} measures on the operated side by "
        + ("logistic" if outcome.binary else "linear")
        + " regression [@statsmodels]"
        + f", adjusted for {adjusted}" * bool(adjusted)
        + ", with Firth's penalty where the groups were separated [@firth]" * ("Firth" in set(effects["method"]))
        + f". A measure was tested if at least {fewest(count)} patients had lost part of it. Two-sided p values were "
        f"corrected for the family of tests by the greatest partial correlation in {PERMUTATIONS:,} permutations of "
        "the outcome's residuals [@permutation]. With right-sided resections mirrored, the same permutation test was "
        f"made in {found.patients} patients at each of the {int((found.resected.data > 0).sum()):,} voxels of 2 mm "
        f"that at least {fewest(found.patients)} had lost and as many had kept."
    )


def paragraphs(
    patients: pd.DataFrame, chosen: list[Member], tests: tuple[Analysis, pd.DataFrame, OutcomeMap] | None
) -> list[str]:
    """`chosen` are the sessions that stand for the patients. A step that only some went through says how many."""
    records = [Record(member.out_dir, member.label).read() for member in chosen if member.processed]
    versions = pd.Series([record.get("Version", "0.1.0") for record in records], dtype=object).value_counts()
    steps = pd.Series([text for record in records for text in record.get("Methods", ())], dtype=object)
    done = [
        text if count == len(records) else f"{text.removesuffix('.')} ({count} of {len(records)} patients)."
        for text, count in steps.value_counts(sort=False).items()
    ]
    return [_cohort(patients, versions), *done, *([_statistics(*tests)] if tests else ())]
