"""Print the BIDS-App's Boutiques descriptor, made from its parser: python -m resectionprep.cli.boutiques"""

import argparse
import json

from resectionprep import __version__
from resectionprep.bids import options
from resectionprep.cli import run
from resectionprep.errors import UserError

_TYPES = {options.folder: "File", options.file: "File", options.positive: "Number", options.gigabytes: "Number"}
_WRITTEN = ("out_dir", "work_dir")  # These need not exist, as a File must.


def _input(action: argparse.Action) -> dict:
    kind = "Flag" if action.nargs == 0 else "String" if action.dest in _WRITTEN else _TYPES.get(action.type, "String")  # type: ignore[arg-type]
    entry = {"id": action.dest, "name": action.dest.replace("_", " "), "description": action.help, "type": kind}
    entry |= {"value-key": f"[{action.dest.upper()}]", "optional": bool(action.option_strings)}  # type: ignore[dict-item]
    flag = next((option for option in action.option_strings if option.startswith("--")), None)
    extras = {
        "command-line-flag": flag,
        "list": isinstance(action.default, list),
        "list-separator": f" {flag} " if isinstance(action.default, list) and action.nargs is None else None,
        "integer": action.type is options.positive,
        "value-choices": action.choices,
    }
    return entry | {key: value for key, value in extras.items() if value}


def descriptor() -> dict:
    parser = run.build_parser()
    actions = [action for action in parser._actions if action.dest not in ("help", "version")]
    inputs = [_input(action) for action in sorted(actions, key=lambda action: bool(action.option_strings))]
    errors = sorted(UserError.__subclasses__(), key=lambda error: error.exit_code)
    return {
        "name": parser.prog,
        "description": parser.description,
        "tool-version": __version__,
        "schema-version": "0.5",
        "command-line": " ".join([parser.prog, *(entry["value-key"] for entry in inputs)]),
        "inputs": inputs,
        "output-files": [{"id": "derivatives", "name": "derivatives", "path-template": "[OUT_DIR]"}],
        "error-codes": [{"code": error.exit_code, "description": error.__name__} for error in errors],
        "custom": {"BIDSAppSpecVersion": "0.0.1"},
    }


if __name__ == "__main__":
    print(json.dumps(descriptor(), indent=2))
