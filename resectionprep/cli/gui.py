"""Open resectionprep in your web browser. Scans stay on this computer."""

import argparse
import os
import secrets
import webbrowser
from pathlib import Path
from threading import Thread

from resectionprep.bids.options import folder, positive
from resectionprep.cli.common import Parser, execute, log
from resectionprep.errors import UsageError
from resectionprep.system.files import write_text
from resectionprep.system.resources import limit_threads


def port(text: str) -> int:
    if not 0 <= (number := int(text)) < 2**16:
        raise argparse.ArgumentTypeError(f"{text} is not a port")
    return number


def build_parser() -> Parser:
    parser = Parser("resectionprep-gui", __doc__)
    add = parser.add_argument
    add("--port", type=port, metavar="N", default=0, help="default: any free one")
    add("--no-browser", action="store_true", help="only print the link")
    add("--cases-dir", type=folder, metavar="DIR", help="where cases are kept; default: ~/resectionprep-cases")
    add("--cavity-model", type=folder, metavar="DIR", help="a model folder from resectionprep-train")
    add("--antspynet-dir", type=folder, metavar="DIR", help="offer ANTsPyNet's regions, from the weights in DIR")
    add("--nprocs", type=positive, metavar="N", help="cores for each job; default: all")
    return parser


def _serve(args: argparse.Namespace) -> int:
    os.umask(0o077)
    limit_threads(args.nprocs)
    from waitress import create_server

    from resectionprep.web.app import create_app
    from resectionprep.web.cases import Store
    from resectionprep.web.jobs import Jobs
    from resectionprep.web.uploads import MAX_BYTES

    token = secrets.token_urlsafe(24)
    with Store.open(args.cases_dir or Path.home().resolve() / "resectionprep-cases") as store:
        jobs = Jobs(store, args.nprocs, args.cavity_model, args.antspynet_dir)
        app = create_app(jobs, token)
        try:
            server = create_server(app, host="127.0.0.1", port=args.port, threads=8, max_request_body_size=MAX_BYTES)
        except OSError as error:
            raise UsageError(f"Port {args.port} cannot be used: {error.strerror}. Leave out --port.") from error
        link = f"http://127.0.0.1:{server.effective_port}/{token}/"
        # Other users can read a browser's command line, so it gets a private file that leads to the link.
        write_text(store.link_page, f'<meta http-equiv="refresh" content="0; url={link}"><a href="{link}">Open</a>\n')
        jobs.start()
        log.info("Cases are kept in %s. Leave this window open while you work; Ctrl-C stops the app.", store.root)
        print(f"Open {link}", flush=True)
        if not args.no_browser:
            Thread(target=webbrowser.open, args=[store.link_page.as_uri()], daemon=True).start()
        server.run()
    return 0


def main(argv: list[str] | None = None) -> int:
    return execute(_serve, build_parser().parse_args(argv))
