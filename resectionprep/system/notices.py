"""Keeps TensorFlow's start-up notices off the terminal.

Its libraries write them straight to file descriptor 2 as they load, before `TF_CPP_MIN_LOG_LEVEL` is read. Keras,
ANTsPyNet and Nipype's workers each import it in their own time, so the import itself is wrapped.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_NOTICE = re.compile(rb"[IWE]\d{4} [\d:.]+ +\d+ \S+:\d+\]|WARNING: All log messages before absl::InitializeLog")


@contextmanager
def _without_notices() -> Iterator[None]:
    """Hold back standard error during the block, and then pass on all but the notices."""
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as terminal:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(terminal.fileno(), 2)
            held.seek(0)
            terminal.writelines(line for line in held if not _NOTICE.match(line))


class QuietTensorFlow:
    """A finder for `sys.meta_path` that imports TensorFlow as usual, but without its notices."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == "tensorflow" else None
        if spec and spec.loader:
            spec.loader.exec_module = _without_notices()(spec.loader.exec_module)  # type: ignore[method-assign]
        return spec
