"""Fetching, against registries that the tests serve themselves."""

import hashlib
import io
import os
import socket
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import opspec
from opspec.site.playground import files
from opspec.site.playground.packages import NpmPackage, Wheel, site_files
from opspec.site.render import Templates


def tarball():
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for name in ("package/index.js", "package/unused.js"):
            member = tarfile.TarInfo(name)
            member.size = 4
            tar.addfile(member, io.BytesIO(b"code"))
    return data.getvalue()


def wheel():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        about = "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"
        archive.writestr("tiny-1.0.dist-info/METADATA", about)
        archive.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    return data.getvalue()


TARBALL, WHEEL = tarball(), wheel()
WHEEL_FILE = "tiny-1.0-py3-none-pyemscripten_2026_0_wasm32.whl"
SCRIPT = NpmPackage("@own/tiny", "1.0.0", hashlib.sha256(TARBALL).hexdigest(), (), "index.js")
TINY = Wheel("tiny", WHEEL_FILE, hashlib.sha256(WHEEL).hexdigest(), "tiny")
SCRIPT_FILES = {"packages/own-tiny-1.0.0/index.js": b"code"}
TARBALL_PATH = "/npm/@own/tiny/-/tiny-1.0.0.tgz"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        data = self.server.files.get(self.path)
        self.send_response(200 if data else 404)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(data or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """Both registries in one server, for a user whose only settings name it."""
    for name in list(os.environ):
        if name.lower().startswith(("pip_", "npm_config_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.host, server.asked = f"127.0.0.1:{server.server_port}", []
        server.files = {
            TARBALL_PATH: TARBALL,
            "/simple/tiny/": f'<a href="/{WHEEL_FILE}">{WHEEL_FILE}</a>'.encode(),
            f"/{WHEEL_FILE}": WHEEL,
        }
        (tmp_path / "user.npmrc").write_text(f"registry = http://{server.host}/npm/ ; ours\n")
        monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(tmp_path / "user.npmrc"))
        monkeypatch.setenv("NPM_CONFIG_GLOBALCONFIG", os.devnull)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{server.host}/simple")
        monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
        monkeypatch.setenv("OPSPEC_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_package_is_fetched_once(registry, tmp_path, monkeypatch):
    (tmp_path / "constraints.txt").write_text("tiny==0.5")
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "constraints.txt"))
    wanted = SCRIPT_FILES | {f"packages/{WHEEL_FILE}": WHEEL}
    assert site_files([SCRIPT, TINY]) == wanted
    registry.asked.clear()
    assert site_files([SCRIPT, TINY]) == wanted
    assert registry.asked == []


def test_a_damaged_cache_is_mended(registry, tmp_path):
    site_files([SCRIPT])
    (cached,) = (tmp_path / "cache").rglob("*.tgz")
    cached.write_bytes(TARBALL[:20])
    assert site_files([SCRIPT]) == SCRIPT_FILES
    assert cached.read_bytes() == TARBALL


def test_other_bytes_than_the_pinned_ones_are_refused_and_not_kept(registry, tmp_path):
    registry.files[TARBALL_PATH] += b"\0"
    with pytest.raises(opspec.Error, match=r"@own/tiny \(its checksum is not the pinned one"):
        site_files([SCRIPT])
    assert not list(tmp_path.rglob("*.tgz"))


def test_a_wheel_that_the_index_lacks(registry):
    del registry.files["/simple/tiny/"]
    with pytest.raises(opspec.Error, match=r"fetch tiny \(pip could not"):
        site_files([TINY])


def test_a_cache_that_cannot_be_written(registry, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(opspec.Error, match="its cache cannot be written"):
        site_files([SCRIPT])


def test_a_scope_has_its_own_registry_and_token(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "word")
    monkeypatch.setenv("npm_config_registry", f"http://{registry.host}/public")
    settings = [
        f'@own:registry="http://{registry.host}/npm"',
        f"//{registry.host}/:_authToken=general",
        f"//{registry.host}/npm/:_authToken=${{TOKEN}}",
    ]
    (tmp_path / ".npmrc").write_bytes("\r\n".join(settings).encode("utf-8-sig"))
    assert site_files([SCRIPT]) == SCRIPT_FILES
    with pytest.raises(opspec.Error, match="answered 404"):
        site_files([NpmPackage("other", "1.0.0", "", ())])
    assert registry.asked == [
        (TARBALL_PATH, "Bearer word"),
        ("/public/other/-/other-1.0.0.tgz", "Bearer general"),
    ]


def test_npm_set_to_offline_asks_nothing(registry, monkeypatch):
    monkeypatch.setenv("npm_config_offline", "true")
    with pytest.raises(opspec.Error, match="offline"):
        site_files([SCRIPT])
    assert registry.asked == []


def test_without_a_registry_the_site_says_why_and_shows_no_password(registry, monkeypatch, caplog):
    monkeypatch.delenv("OPSPEC_PLAYGROUND")
    monkeypatch.setattr(files, "_packages", files._packages.__wrapped__)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"http://me:secret@127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", address)
        loader, made = files.playground_files(opspec.Registry(), Templates(), [])
    assert list(made) == ["playground.md"]
    for text in (loader, made["playground.md"], caplog.text):
        assert "could not fetch pyodide (npm's registry could not be reached)" in text
        assert "secret" not in text
