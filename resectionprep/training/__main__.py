"""Rebuild the shipped template and models from the training scans."""

import argparse
import logging

from resectionprep.bids.options import folder

STAGES = (
    "prepare",
    "first-parcellator",
    "label",
    "parcellator",
    "relabel",
    "locator",
    "inspector",
    "finder",
    "outliner",
    "mender",
    "sclerosis",
)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m resectionprep.training", description=__doc__)
    parser.add_argument("data", type=folder, help="the folder with scans.tsv and train/")
    parser.add_argument("work", type=folder, help="for the prepared scans and interim models")
    parser.add_argument("out", type=folder, help="gets template/, locator/, parcellator/, cavity/ and mender/")
    parser.add_argument("--start", type=folder, required=True, help="the data folder of the release to train on from")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES, help="default: all, in order")
    parser.add_argument("--length", type=float, default=1.0, help="multiplies the number of steps")
    parser.add_argument("--bfloat16", action="store_true", help="twice as fast on processors that have it")
    args = parser.parse_args(argv)
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    from resectionprep.training.recipe import Recipe

    recipe = Recipe(args.data, args.work, args.out, args.start, args.length, args.bfloat16)
    for stage in args.stages:
        getattr(recipe, stage.replace("-", "_"))()


if __name__ == "__main__":
    main()
