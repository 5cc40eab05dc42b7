"""Review a cohort in your web browser or, with no folders given, upload scans there. They stay on this computer."""

from __future__ import annotations

import argparse
import logging
import os
import secrets
import tempfile
import webbrowser
from contextlib import ExitStack
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING

from resectionprep.bids.options import file, folder, positive
from resectionprep.cli.common import Parser, execute, log
from resectionprep.errors import MissingInputError, UsageError
from resectionprep.system.files import require_outside, write_text
from resectionprep.system.resources import limit_threads, prefer_onednn

if TYPE_CHECKING:
    from resectionprep.web.cases.store import Store
    from resectionprep.web.jobs import Jobs


def port(text: str) -> int:
    if not 0 <= (number := int(text)) < 2**16:
        raise argparse.ArgumentTypeError(f"{text} is not a port")
    return number


def build_parser() -> Parser:
    parser = Parser("resectionprep-gui", __doc__)
    add = parser.add_argument
    add("bids_dir", type=folder, nargs="?", help="the BIDS data set of a cohort; it is only read")
    add("out_dir", type=folder, nargs="?", help="that cohort's output folder, finished or still being filled")
    add("--scans-table", type=file, metavar="FILE", help="the run's table of scans, if it has moved")
    add("--port", type=port, metavar="N", default=0, help="default: any free one")
    add("--no-browser", action="store_true", help="only print the link")
    add("--cases-dir", type=folder, metavar="DIR", help="where cases are kept; default: ~/resectionprep-cases")
    add("--cavity-model", type=folder, metavar="DIR", help="a model folder from resectionprep-train")
    add("--antspynet-dir", type=folder, metavar="DIR", help="offer ANTsPyNet's regions, from the weights in DIR")
    add("--nprocs", type=positive, metavar="N", help="cores for each job; default: all")
    return parser


def _cohort(args: argparse.Namespace, held: ExitStack) -> tuple[Jobs, Store | None, Path]:
    from resectionprep.bids import derivatives
    from resectionprep.web.jobs import Jobs
    from resectionprep.web.study import Study

    if not args.out_dir or args.cases_dir or args.cavity_model or args.antspynet_dir:
        raise UsageError("Give BIDS_DIR and OUT_DIR, and no --cases-dir, --cavity-model or --antspynet-dir with them.")
    if not args.bids_dir.is_dir():
        raise MissingInputError(f"{args.bids_dir} is not a folder.")
    require_outside(args.out_dir, args.bids_dir)
    if not (args.out_dir / "dataset_description.json").exists():
        raise MissingInputError(f"{args.out_dir} holds no results. Run the participant level first.")
    derivatives.require_ours(args.out_dir)
    private = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="resectionprep-")))
    jobs = Jobs(Study(args.bids_dir, args.out_dir, args.scans_table), private, args.nprocs)
    log.info("Ratings and corrections go to %s.", args.out_dir / derivatives.REVIEW)
    return jobs, None, private / "open.html"


def _own_cases(args: argparse.Namespace, held: ExitStack) -> tuple[Jobs, Store | None, Path]:
    from resectionprep.cavity.networks import open_model
    from resectionprep.parcellation import antspynet
    from resectionprep.web.cases.migration import migrate
    from resectionprep.web.cases.store import Store
    from resectionprep.web.jobs import Jobs

    os.umask(0o077)
    if args.cavity_model:
        open_model(args.cavity_model)
    if args.antspynet_dir:
        antspynet.require(args.antspynet_dir)
    root = args.cases_dir or Path.home().resolve() / "resectionprep-cases"
    store = held.enter_context(Store(root, args.cavity_model, args.antspynet_dir).opened())
    jobs = Jobs(store.study, store.jobs, args.nprocs, store.settings)
    for label in migrate(store):
        jobs.submit(label)
    log.info("Cases are kept in %s.", root)
    return jobs, store, store.link_page


def _serve(args: argparse.Namespace) -> int:
    limit_threads(args.nprocs)
    from waitress import create_server

    from resectionprep.web.app import create_app
    from resectionprep.web.cases.uploads import MAX_BYTES

    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with ExitStack() as held:
        jobs, store, link_page = (_cohort if args.bids_dir else _own_cases)(args, held)
        app = create_app(jobs, token := secrets.token_urlsafe(24), store)
        try:
            server = create_server(app, host="127.0.0.1", port=args.port, threads=12, max_request_body_size=MAX_BYTES)
        except OSError as error:
            raise UsageError(f"Port {args.port} cannot be used: {error.strerror}. Leave out --port.") from error
        link = f"http://127.0.0.1:{server.effective_port}/{token}/"
        # Other users can read a browser's command line, so it gets a private file that leads to the link.
        write_text(link_page, f'<meta http-equiv="refresh" content="0; url={link}"><a href="{link}">Open</a>\n')
        jobs.start()
        held.callback(jobs.stop)
        log.info("Leave this window open while you work; Ctrl-C stops the app.")
        print(f"Open {link}", flush=True)
        if not args.no_browser:
            Thread(target=webbrowser.open, args=[link_page.as_uri()], daemon=True).start()
        server.run()
    return 0


def main(argv: list[str] | None = None) -> int:
    prefer_onednn(argv is None)
    return execute(_serve, build_parser().parse_args(argv))
