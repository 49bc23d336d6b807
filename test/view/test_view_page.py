"""The server and the page, over HTTP on loopback and in headless Chromium."""

import re
import shutil
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

from speck_flow.chip.config import read_hot_pixels
from speck_flow.core.faults import Fault
from speck_flow.core.signals import FlowField
from speck_flow.errors import UserError
from speck_flow.flow.event_image import ON_RGB
from speck_flow.interfaces.body_flow import BodyFlow
from speck_flow.view.server import ADDRESS, TOKEN_HEADER, serve_page

CHROMIUM_PATH = shutil.which("chromium")
READ_PIXEL = "([x, y]) => [...image.getContext('2d').getImageData(x, y, 1, 1).data].slice(0, 3)"


def send_request(port, method, path, headers=None):
    with closing(HTTPConnection(ADDRESS, port, timeout=30)) as connection:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


def test_only_the_page_can_save_the_mask(hot_state, tmp_path):
    with serve_page(hot_state, 0, path := tmp_path / "mask.txt") as port:
        _, page, headers = send_request(port, "GET", "/")
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
        token = {TOKEN_HEADER: re.search(f'{TOKEN_HEADER}": "(.*?)"', page)[1]}
        for invalid_headers in (
            {},
            {TOKEN_HEADER: "inválid"},
            token | {"Origin": "http://other.invalid"},
            token | {"Origin": "null"},
            token | {"Host": "localhost.invalid", "Origin": "http://localhost.invalid"},
        ):
            assert send_request(port, "POST", "/mask", invalid_headers)[0] == 403
            assert send_request(port, "GET", "/snapshot", invalid_headers)[0] == 403
        assert send_request(port, "GET", "/", {"Host": "other.invalid"})[0] == 403
        assert send_request(port, "GET", "/mask", token)[0] == 404
        assert not path.exists()
        tunnel_headers = token | {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
        assert send_request(port, "POST", "/mask", tunnel_headers)[0] == 200
        assert read_hot_pixels(str(path)) == [(100, 20)]
        path.write_text("notes")
        assert send_request(port, "POST", "/mask", token)[0] == 409
        assert path.read_text() == "notes"
        with pytest.raises(UserError, match="another --port"), serve_page(hot_state, port, path):
            pass


@pytest.mark.skipif(
    not (CHROMIUM_PATH and find_spec("playwright")), reason="needs chromium and playwright"
)
def test_page_shows_the_state_and_saves_the_mask(hot_state, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    flow_px_s = np.zeros((2, 16, 16), np.float32)
    flow_px_s[0, 10, 3] = 40
    hot_state.set_flow_field(FlowField(0, 0, flow_px_s, np.ones((16, 16), np.float32)))
    hot_state.set_reference_flow(BodyFlow(0, 20_000, 0.25, -0.5, 0.8, np.nan))
    status = {"state": "not_ready", "reason": "too_low", "fault": "too_low"}
    hot_state.set_status(SimpleNamespace(height_m=0.1, height_source="range", **status))
    hot_state.set_warning("node", "<i>text</i>")
    urls, errors = [], []
    with sync_playwright() as playwright, ExitStack() as server:
        port = server.enter_context(serve_page(hot_state, 0, path := tmp_path / "mask.txt"))
        page = playwright.chromium.launch(executable_path=CHROMIUM_PATH).new_page()
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(url := f"http://{ADDRESS}:{port}/")
        page.click("#save-mask")
        for element_id, text in {
            "mask-result": "1 pixel",
            "source": "<b>source</b>",
            "warnings": "node: <i>text</i>",
            "controller": "not_ready: too_low",
            "remedy": Fault.TOO_LOW.value,
            "reference-flow": "forward 0.25, right -0.50",
        }.items():
            expect(page.locator(f"#{element_id}")).to_contain_text(text, timeout=30_000)
        assert read_hot_pixels(str(path)) == [(100, 20)]
        assert errors == [] and all(each.startswith((url, "data:")) for each in urls)
        assert page.evaluate(READ_PIXEL, [502, 104]) == list(ON_RGB)
        assert page.evaluate(READ_PIXEL, [155, 420]) == [255] * 3  # the arrow points right
        assert page.evaluate(READ_PIXEL, [125, 420]) == [0] * 3
        server.close()
        expect(page.locator("#warnings")).to_contain_text("Disconnected", timeout=30_000)
        expect(page.locator("#controller")).to_have_text("no status")
