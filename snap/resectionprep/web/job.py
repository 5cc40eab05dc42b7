"""A job's process: `resectionprep-scan`, with its arguments on standard input, where other users cannot read them."""

import json
import os
import sys
from threading import Thread

from resectionprep.cli import scan


def _end_with_the_app() -> None:
    os.read(0, 1)  # Returns when the app's end of the pipe closes, however the app ended.
    os._exit(1)


if __name__ == "__main__":
    words = json.loads(input())
    Thread(target=_end_with_the_app, daemon=True).start()
    sys.exit(scan.main(words))
