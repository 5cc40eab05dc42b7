"""Keeping the slow stages' outputs in the output folder, so that a later run needs no work folder to skip them.

Each node gets a checksum of the software, its own settings, the content of its files, and the checksums of the nodes
before it. A stage that is `kept` leaves a zip of its outputs in `stages/`, with that checksum as the zip's comment.
Each file in it is gzipped by ISA-L, which is several times as fast as the zip's own zlib.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import networkx as nx
from isal import igzip
from nipype.interfaces.base import isdefined

from resectionprep.runner.staleness import software_digest
from resectionprep.system.files import atomic, fingerprint, remove_partials

_INDEX = "outputs.json"


def _with_paths(value: Any, change: Callable[[str], Any]) -> Any:
    """A node's input or output, with each string in it changed."""
    if isinstance(value, list):
        return [_with_paths(part, change) for part in value]
    return change(value) if isinstance(value, str) else value


def add_checksums(graph: nx.DiGraph) -> dict[Any, str]:
    """Give every stage of an execution graph its `checksum`, and return those of all nodes."""
    checksums, software = dict[Any, str](), software_digest("stages")
    for node in nx.topological_sort(graph):
        settings = {
            name: _with_paths(value, lambda text: Path(text) if text.startswith("/") else text)
            for name, value in node.inputs.get_traitsfree().items()
        }
        sources = sorted((checksums[before], links["connect"]) for before, _, links in graph.in_edges(node, data=True))
        checksums[node] = fingerprint(software, type(node.interface).__name__, settings, sources)
        if "checksum" in node.inputs.get():
            node.inputs.checksum = checksums[node]
    return checksums


def save(outputs: dict[str, Any], checksum: str, archive: Path) -> None:
    remove_partials(archive)
    with atomic(archive) as partial, ZipFile(partial, "w") as packed:

        def add(path: str) -> str:
            packed.writestr(f"{Path(path).name}.gz", igzip.compress(Path(path).read_bytes(), 1, mtime=0))
            return Path(path).name

        index = {name: _with_paths(value, add) for name, value in outputs.items() if isdefined(value)}
        packed.writestr(_INDEX, json.dumps(index))
        packed.comment = checksum.encode()


def restore(archive: Path, checksum: str, folder: Path) -> dict[str, Any] | None:
    """Unpack a stage's outputs in `folder`. None if the `archive` is missing, damaged, or from other inputs."""
    try:
        with ZipFile(archive) as packed:
            if packed.comment != checksum.encode():
                return None
            folder.mkdir(parents=True, exist_ok=True)
            for name in set(packed.namelist()) - {_INDEX}:
                (folder / Path(name).stem).write_bytes(igzip.decompress(packed.read(name)))
            index = json.loads(packed.read(_INDEX))
    except (FileNotFoundError, BadZipFile, KeyError, EOFError):
        return None
    return {name: _with_paths(value, lambda file: str(folder / Path(file).name)) for name, value in index.items()}


def skip(graph: nx.DiGraph, node: Any, outputs: dict[str, Any]) -> None:
    """Let `outputs` stand in for a node, and drop the nodes that only it needed."""
    before = nx.ancestors(graph, node)
    graph.remove_edges_from(list(graph.in_edges(node)))
    node.stand_in(outputs)
    while unneeded := [other for other in before if other in graph and not graph.out_degree(other)]:
        graph.remove_nodes_from(unneeded)
