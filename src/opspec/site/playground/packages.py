"""The pinned packages, fetched once into the user's cache."""

from __future__ import annotations

import hashlib
import io
import os
import tarfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from attrs import frozen

from opspec.base.diagnostics import error, short_listing
from opspec.base.files import replacing
from opspec.site.playground import wheels

PINS = Path(__file__).with_name("packages.toml")


@frozen
class NpmPackage:
    name: str
    version: str
    sha256: str
    files: Sequence[str]
    module: str = ""

    @property
    def file(self) -> str:
        return f"{self.name.rpartition('/')[2]}-{self.version}.tgz"

    @property
    def place(self) -> str:
        """Its folder in a site. With the version in it, no browser keeps an old one."""
        return f"packages/{self.name.lstrip('@').replace('/', '-')}-{self.version}/"

    def site_files(self, archive: bytes) -> dict[str, bytes]:
        wanted = {f"package/{name}": name for name in (self.module, *self.files)}
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            return {
                self.place + wanted[member.name]: file.read()
                for member in tar
                if member.name in wanted and (file := tar.extractfile(member))
            }


@frozen
class Wheel:
    name: str
    file: str
    sha256: str
    imports: str

    @property
    def place(self) -> str:
        return f"packages/{self.file}"

    def site_files(self, archive: bytes) -> dict[str, bytes]:
        return {self.place: archive}


Package = NpmPackage | Wheel


def pinned() -> list[Package]:
    pins = tomllib.loads(PINS.read_text(encoding="utf-8"))
    return [
        *(NpmPackage(name, **keys) for name, keys in pins["npm"].items()),
        *(Wheel(name, **keys) for name, keys in pins["wheels"].items()),
    ]


def site_files(packages: Sequence[Package]) -> dict[str, bytes]:
    """What a site serves of them. An `Error` says which could not be had, and why."""
    cached = {package.file: data for package in packages if (data := _cached(package))}
    archives = cached | dict(_fetched([p for p in packages if p.file not in cached]))
    return {name: data for p in packages for name, data in p.site_files(archives[p.file]).items()}


def _fetched(packages: Sequence[Package]) -> Iterator[tuple[str, bytes]]:
    """npm's come first, since they are the quicker to fail where there is no network."""
    for package in packages:
        if isinstance(package, NpmPackage):
            from opspec.site.playground import npm  # `requests` is slow to load

            with _fetching([package]):
                yield package.file, _kept(package, npm.download(package.name, package.file))
    if wanted := [package for package in packages if isinstance(package, Wheel)]:
        with _fetching(wanted):
            found = wheels.download([wheel.file for wheel in wanted])
        for wheel in wanted:
            with _fetching([wheel]):
                yield wheel.file, _kept(wheel, found[wheel.file])


@contextmanager
def _fetching(packages: Sequence[Package]) -> Iterator[None]:
    try:
        yield
    except OSError as caught:
        names = short_listing([package.name for package in packages], 3)
        reason = f"its cache cannot be written: {caught.strerror}" if caught.errno else caught
        raise error("E_ARGUMENT", f"the build could not fetch {names} ({reason})") from None


def _path(package: Package) -> Path:
    folder = os.environ.get("OPSPEC_CACHE") or platformdirs.user_cache_dir("opspec", False)
    return Path(folder, "playground", f"{package.sha256[:16]}-{package.file}")


def _cached(package: Package) -> bytes | None:
    try:
        data = _path(package).read_bytes()
    except OSError:
        return None
    return data if _is_pinned(package, data) else None


def _kept(package: Package, data: bytes) -> bytes:
    if not _is_pinned(package, data):
        raise OSError("its checksum is not the pinned one")
    _path(package).parent.mkdir(parents=True, exist_ok=True)
    with replacing(_path(package)) as scratch:
        scratch.write_bytes(data)
    return data


def _is_pinned(package: Package, data: bytes) -> bool:
    return hashlib.sha256(data).hexdigest() == package.sha256
