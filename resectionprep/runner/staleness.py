"""What makes a result stale: the code, the shipped models and template, and the libraries that it depends on."""

import ast
from functools import cache
from importlib.metadata import version
from pathlib import Path

from resectionprep.data import DATA
from resectionprep.system.files import digest, fingerprint

PACKAGE = DATA.parent
# By package of ours: the libraries whose versions can change what it makes.
_STAGES = {
    "data": (),
    "system": (),
    "imaging": ("antspyx", "nibabel", "numba", "numpy", "scipy"),
    "networks": ("keras", "openvino", "tensorflow"),
    "parcellation": ("antspynet",),
    **dict.fromkeys(("registration", "cavity", "qc", "interfaces"), ()),
    "remnants": ("pandas",),
}
_RESULTS = _STAGES | {
    "targets": (),
    "bids": (),
    "workflows": (),
    "reports": ("jinja2", "matplotlib", "pillow", "reportlab"),
}
_SCOPES = {
    "stages": _STAGES,
    "results": _RESULTS,
    "tle": _RESULTS | {"tle": ("imbalanced-learn", "scikit-learn")},
}


def _without_docstrings(node: ast.Module | ast.ClassDef | ast.FunctionDef) -> ast.AST:
    node.body = node.body[ast.get_docstring(node, clean=False) is not None :]
    for part in node.body:
        if isinstance(part, ast.ClassDef | ast.FunctionDef):
            _without_docstrings(part)
    return node


@cache
def _package_digest(folder: Path) -> str:
    """Of a package's files. Code counts by its syntax tree, so comments, docstrings and layout do not matter."""
    code = [ast.dump(_without_docstrings(ast.parse(path.read_bytes()))) for path in sorted(folder.rglob("*.py"))]
    kinds = (".gz", ".html", ".js", ".json", ".tsv")  # Each model.json holds the checksums of its weights.
    return fingerprint(code, [digest(path) for path in sorted(folder.rglob("*")) if path.suffix in kinds])


def software_digest(scope: str) -> str:
    """A checksum of the software behind the slow `stages`, a subject's whole `results`, or the classifier's (`tle`)."""
    parts = [(_package_digest(PACKAGE / name), *map(version, libraries)) for name, libraries in _SCOPES[scope].items()]
    return fingerprint(parts)
