"""The checkout's site, built strictly once, and Chromium to use it over the loopback interface."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
SUB_PATH = "/team/docs/"
NO_PROSE = {"config": {"lang": ["en"], "separator": " ", "pipeline": [], "fields": {}}, "docs": []}


class Host(SimpleHTTPRequestHandler):
    """Serves a site under a sub-path, and its 404.html for what is missing, as static hosts do."""

    def translate_path(self, path):
        inside = path.removeprefix(SUB_PATH) if path.startswith(SUB_PATH) else "outside"
        return super().translate_path(f"/{inside}")

    def send_error(self, code, *_):
        self.send_response(code)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(Path(self.directory, "404.html").read_bytes())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def with_playground():
    return os.environ | {"OPSPEC_PLAYGROUND": "on"}


@pytest.fixture(scope="session")
def site(tmp_path_factory, with_playground):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    subprocess.run(command, cwd=ROOT, check=True, env=with_playground)
    return folder


@pytest.fixture(scope="session")
def host():
    """Serves a folder, and gives its address."""

    def host(folder):
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=folder))
        stack.enter_context(server)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}{SUB_PATH}"

    with ExitStack() as stack:
        yield host


@pytest.fixture(scope="session")
def origin(site, host):
    return host(site)


# Playwright's event loop would be in the way of later tests, were it kept for the session.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, request):
    """Opens a page of the site that is at `origin`.

    The test fails on a script's error or a request that leaves the site. Unless loads `may_fail`,
    it fails on those and on console errors too. The theme indexes all prose at each load, which
    takes seconds, so it is given none unless `prose` is asked for.
    """
    problems, contexts = [], []

    def refuse(route):
        problems.append(f"outside request: {route.request.url}")
        route.abort()

    def visit(path, width=1280, scheme="light", origin=None, may_fail=False, prose=False):
        origin = origin or request.getfixturevalue("origin")
        context = browser.new_context(viewport={"width": width, "height": 900}, color_scheme=scheme)
        contexts.append(context)
        context.route(lambda url: not url.startswith(origin.removesuffix(SUB_PATH)), refuse)
        if not prose:
            context.route("**/search_index.json", lambda route: route.fulfill(json=NO_PROSE))
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda problem: problems.append(str(problem)))
        if not may_fail:
            page.on("console", lambda note: note.type == "error" and problems.append(note.text))
            page.on("response", lambda reply: reply.status >= 400 and problems.append(reply.url))
        page.goto(origin + path)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert problems == []
