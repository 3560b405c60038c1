"""Downloads from the registry that npm is set to use. npm itself need not be installed."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

import requests

_REGISTRY = "https://registry.npmjs.org"
_TIMEOUTS = (3, 30)  # seconds to connect, and between bytes
_VARIABLE = "npm_config_"


def download(name: str, file: str) -> bytes:
    """Raises `OSError`, with a text that is fit to publish: an address may hold a password."""
    config = settings()
    if config.get("offline") == "true":
        raise ConnectionError("npm is set to work offline")
    scope = name.partition("/")[0]
    registry = config.get(f"{scope}:registry") or config.get("registry") or _REGISTRY
    address = f"{registry.rstrip('/')}/{name}/-/{file}"
    proxy = config.get("https-proxy") or config.get("proxy")
    try:
        reply = requests.get(
            address,
            headers=_credentials(address, config),
            proxies={"http": proxy, "https": proxy} if proxy else None,
            verify=config.get("strict-ssl") != "false" and (config.get("cafile") or True),
            timeout=_TIMEOUTS,
        )
    except (OSError, ValueError):
        raise ConnectionError("npm's registry could not be reached") from None
    if not reply.ok:
        raise ConnectionError(f"npm's registry answered {reply.status_code}")
    return reply.content


def settings() -> dict[str, str]:
    """The environment's, over the project's, the user's and the machine's."""
    variables = {
        _key(name[len(_VARIABLE) :]): value
        for name, value in os.environ.items()
        if name.lower().startswith(_VARIABLE) and value
    }
    node = shutil.which("node")
    prefix = variables.get("prefix") or (Path(node).resolve().parents[1] if node else "/")
    files = [
        variables.get("globalconfig") or Path(prefix, "etc", "npmrc"),
        variables.get("userconfig") or Path.home() / ".npmrc",
        ".npmrc",
    ]
    return {key: value for file in files for key, value in _read(Path(file)).items()} | variables


def _key(name: str) -> str:
    return name if name.startswith("//") else re.sub(r"(?<!^)_", "-", name.lower())


def _read(path: Path) -> dict[str, str]:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return {}
    text = re.sub(r"\$\{(\w+)\??\}", lambda found: os.environ.get(found[1], ""), text)
    setting = r"""(?m)^[ \t]*([^\s;#=]+)[ \t]*=[ \t]*(?:"(.*)"|'(.*)'|([^;#\n]*))"""
    pairs = {key: "".join(forms).strip() for key, *forms in re.findall(setting, text)}
    return {key: value for key, value in pairs.items() if value != "null"}


def _credentials(address: str, config: Mapping[str, str]) -> dict[str, str]:
    """npm keys each by the address that it is for, and the longest that fits is used."""
    place = address.partition(":")[2]
    while "/" in place.lstrip("/"):
        place = place.rpartition("/")[0]
        for key, scheme in (("_authToken", "Bearer"), ("_auth", "Basic")):
            if secret := config.get(f"{place}/:{key}") or config.get(f"{place}:{key}"):
                return {"Authorization": f"{scheme} {secret}"}
    return {}
