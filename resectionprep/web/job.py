"""A job's process. Its arguments come on standard input, where other users cannot read them."""

import json
import logging
import os
import sys
from dataclasses import asdict
from pathlib import Path
from threading import Thread

from resectionprep.errors import UserError, as_user_error
from resectionprep.runner.events import Event, Progress
from resectionprep.system.files import write_json
from resectionprep.system.resources import limit_threads


def _end_with_the_app() -> None:
    os.read(0, 1)  # Returns when the app's end of the pipe closes, however the app ended.
    os._exit(1)


def run(state: Path, arguments: dict) -> int:
    """Call `process_scan`, and keep its latest `Progress`, or else its error, in the JSON file `state`."""
    limit_threads(arguments.get("nprocs"))
    from resectionprep.api import process_scan

    def note(event: Event) -> None:
        if isinstance(event, Progress):
            write_json(state, asdict(event))

    try:
        process_scan(**arguments, on_event=note)
    except (UserError, OSError) as error:
        logging.error("%s", as_user_error(error))
        write_json(state, {"error": str(as_user_error(error))})
        return 1
    return 0


if __name__ == "__main__":
    request = json.loads(input())
    Thread(target=_end_with_the_app, daemon=True).start()
    logging.basicConfig(format="%(asctime)s %(levelname)-7s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("resectionprep").setLevel(logging.DEBUG)
    sys.exit(run(Path(request.pop("state")), request))
