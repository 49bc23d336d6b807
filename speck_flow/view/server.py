"""The page's HTTP server. It listens on loopback only, and its only write is the mask file."""

import json
import re
import secrets
import shlex
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

from speck_flow.errors import UserError
from speck_flow.view.hot_pixels import save_mask
from speck_flow.view.state import ViewState

ADDRESS = "127.0.0.1"
PAGE_PATH = Path(__file__).with_name("page.html")
# Any other name is DNS rebinding. Any port is valid, because an SSH tunnel can change it.
HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
TOKEN_HEADER = "X-CSRF-Token"
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'nonce-{0}'; style-src 'nonce-{0}'; img-src data:; "
    "connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)


@contextmanager
def serve_page(state: ViewState, port: int, mask_path: Path) -> Iterator[int]:
    """Serve the page from a background thread, and yield the bound port.

    Args:
        state: The data to show.
        port: The TCP port; 0 selects a free one.
        mask_path: The file to which the page can add hot pixels.
    """
    if not 0 <= port < 2**16:
        raise UserError(f"--port is {port}", "give 1 to 65535, or 0 for any free port")
    try:
        server = _ViewServer(state, port, mask_path)
    except OSError as error:
        raise UserError(
            f"cannot listen on port {port} ({error.strerror})", "give another --port"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            with server.mask_lock:  # waits for a write in progress
                pass


class _ViewServer(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, state: ViewState, port: int, mask_path: Path) -> None:
        super().__init__((ADDRESS, port), _RequestHandler)
        self.state, self.mask_path = state, mask_path
        self.token = secrets.token_urlsafe()
        self.mask_lock = threading.Lock()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a closed tab is not an error
            super().handle_error(request, client_address)


class _RequestHandler(BaseHTTPRequestHandler):
    server: _ViewServer
    timeout = 10

    def do_GET(self) -> None:
        if not HOST_PATTERN.fullmatch(self.headers.get("Host", "")):
            self._send_message(HTTPStatus.FORBIDDEN, f"open this page at {ADDRESS}")
        elif self.path.partition("?")[0] == "/":
            page = PAGE_PATH.read_text("utf-8").replace("{{token}}", self.server.token)
            self._send_response(HTTPStatus.OK, "text/html", page)
        elif not self._is_authorized():
            self._send_message(HTTPStatus.FORBIDDEN, "the token is invalid; reload the page")
        elif self.path == "/snapshot":
            snapshot = json.dumps(self.server.state.build_snapshot(), separators=(",", ":"))
            self._send_response(HTTPStatus.OK, "application/json", snapshot)
        else:
            self._send_message(HTTPStatus.NOT_FOUND, "there is no such resource")

    def do_POST(self) -> None:
        if not self._is_authorized():
            self._send_message(HTTPStatus.FORBIDDEN, "the token is invalid; reload the page")
        elif self.path != "/mask":
            self._send_message(HTTPStatus.NOT_FOUND, "there is no such resource")
        elif not (pixels := self.server.state.get_hot_pixels()):
            self._send_message(HTTPStatus.CONFLICT, "no hot pixels are detected")
        else:
            self._save_mask(pixels)

    def log_message(self, format: str, *args: Any) -> None:
        """Suppress the access log, as the page polls continuously."""

    def _is_authorized(self) -> bool:
        """Return whether the request comes from the page, whose token no other origin can read."""
        host = self.headers.get("Host", "")
        token = self.headers.get(TOKEN_HEADER, "").encode()
        return (
            bool(HOST_PATTERN.fullmatch(host))
            and self.headers.get("Origin") in (None, f"http://{host}")
            and secrets.compare_digest(token, self.server.token.encode())
        )

    def _save_mask(self, pixels: list[tuple[int, int]]) -> None:
        path = self.server.mask_path.absolute()
        try:
            with self.server.mask_lock:
                pixel_count = save_mask(path, pixels)
        except (UserError, OSError) as error:
            self._send_message(HTTPStatus.CONFLICT, str(error))
        else:
            self._send_message(
                HTTPStatus.OK,
                f"The mask has {pixel_count} pixel(s). To apply it, set speck_reader's "
                f"hot_pixel_file to {shlex.quote(str(path))}",
            )

    def _send_message(self, status: HTTPStatus, message: str) -> None:
        self._send_response(status, "application/json", json.dumps({"message": message}))

    def _send_response(self, status: HTTPStatus, media_type: str, text: str) -> None:
        nonce = secrets.token_urlsafe()
        body = (text.replace("{{nonce}}", nonce) if media_type == "text/html" else text).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": f"{media_type}; charset=utf-8",
            "Content-Length": str(len(body)),
            "Content-Security-Policy": CONTENT_SECURITY_POLICY.format(nonce),
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
