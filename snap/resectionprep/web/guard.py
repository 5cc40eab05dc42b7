"""Who may use the app, and what its pages may load.

The token is the first part of every address. A cookie would also be sent to other users' servers on this machine,
since browsers do not keep cookies apart by port.
"""

import hmac
import re

from flask import Flask, Response, request

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; object-src 'none'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _refusal(token: str) -> str | None:
    host = request.headers.get("Host", "")
    if not re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host):  # Any port: an SSH tunnel may change it.
        return "resectionprep answers only at 127.0.0.1 and localhost."
    if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
        return "resectionprep takes no requests from other sites."
    if not hmac.compare_digest(request.path.split("/")[1].encode(), token.encode()):
        return "Open the whole link that resectionprep-gui printed. It changes each time the app starts."
    return None


def protect(app: Flask, token: str) -> None:
    @app.before_request
    def refuse() -> Response | None:
        reason = _refusal(token)
        return Response(reason, 403, mimetype="text/plain") if reason else None

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response
