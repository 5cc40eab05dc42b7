"""Rebuild the shipped template and models: `python -m resectionprep.training --help`."""

import argparse
import logging
from functools import partial
from pathlib import Path

from resectionprep.networks.folder import Network
from resectionprep.training import corpus, parcellator
from resectionprep.training.fitting import Schedule, fit


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("stage")
    parser.add_argument("work", type=Path)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--start", type=Path)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    people = corpus.people(args.work / "corpus")
    start = Network.open(args.start, "parcellator") if args.start else parcellator.ARCHITECTURE
    schedule = Schedule(args.steps, bfloat16=True)
    fit("parcellator", start, parcellator.loss, partial(parcellator.batches, people), schedule, args.out)


main()
