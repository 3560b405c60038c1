"""Finds a checkpoint by its folder or its name on the Hub, and reads its config.json."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from attrs import frozen

from opspec.backend.checkpoints.keymap import read_keymap, shipped
from opspec.backend.checkpoints.sources import hub, layout
from opspec.base.diagnostics import Error, error

# A Hub model's name may end in `.en` or `-0.6B`, but not as these do.
_FILE_SUFFIX = re.compile(r"\.([A-Za-z]{3,}|py|pt|md)$")
_DIGEST = re.compile("[0-9a-f]{64}")
_Made = TypeVar("_Made")


@frozen
class Location:
    """`name` is as the user gave it, and `folder` is where its config.json lies on this machine."""

    name: str
    folder: Path
    config: Mapping[str, object]
    is_on_hub: bool = False
    revision: str | None = None

    @property
    def label(self) -> str:
        """The name as it can stand in a comment."""
        return "".join(filter(str.isprintable, self.name))

    def weights(self) -> Path:
        """The file or folder to read them from, which for a Hub model is fetched now."""
        if not self.is_on_hub or (self.folder / layout.SINGLE).exists():
            return self.folder
        return hub.download(self.name, self.revision)

    @property
    def is_lasting(self) -> bool:
        """Whether its weights are in the Hub's cache, whose files are named for their contents."""
        files = [file.resolve() for file in self.folder.glob("*.safetensors")]
        return bool(files) and all(_DIGEST.fullmatch(file.name) for file in files)

    def file(self, name: str) -> Path:
        """A file beside its config.json, which for a Hub model is fetched now."""
        if self.is_on_hub:
            return hub.download_config(self.name, self.revision, name)
        return self.folder / name


def names_a_checkpoint(text: str) -> bool:
    """Whether a command's argument means one, and not a network's file that may be mistyped."""
    path = Path(text)
    if os.path.lexists(text):
        return path.name == layout.CONFIG or (path / layout.CONFIG).is_file()
    if not hub.names_a_model(text) or _FILE_SUFFIX.search(text):
        return False
    # Beside a folder `nets`, `nets/tiny` is a file that lacks its suffix or is misspelt.
    return not Path(path.parts[0]).is_dir()


def locate(source: object, revision: str | None = None) -> Location:
    """Of a Hub model, only config.json is fetched."""
    if not isinstance(source, str | os.PathLike):
        message = f"a checkpoint is a name or a folder, not {type(source).__name__}"
        raise error("E_ARGUMENT", message)
    name = str(source)
    if isinstance(source, str) and hub.names_a_model(name):
        file = hub.download_config(name, revision)
        return Location(name, file.parent, layout.read_config(file), True, revision)
    if not (name and os.path.lexists(name)):
        raise error("E_WEIGHTS", f"there is no folder named {name:.200}", None, _on_names(name))
    if revision is not None:
        raise error("E_ARGUMENT", f"`revision` is for a Hub model, and {name} is a path")
    path = Path(source)
    if not path.is_dir() and path.name != layout.CONFIG:
        helps = (
            f"name the folder that holds its {layout.CONFIG}",
            "`opspec.load` reads a saved model",
        )
        raise error("E_WEIGHTS", f"{name} is a file, not a checkpoint's folder", None, *helps)
    folder = path if path.is_dir() else path.parent
    if not (folder / layout.CONFIG).exists():
        fix = "build the network yourself, then use `opspec.load_weights`"
        raise error("E_WEIGHTS", f"{name} has no {layout.CONFIG}", None, fix)
    return Location(name, folder, layout.read_config(folder / layout.CONFIG))


def with_latest(
    source: object, revision: str | None, make: Callable[[Location], _Made]
) -> tuple[Location, _Made]:
    """A checkpoint, and what `make` gives for it.

    It starts on a model in the cache while the Hub is asked for a newer one, which is rare.
    """
    is_name = isinstance(source, str) and hub.names_a_model(source)
    weights = hub.cached(str(source), revision, layout.SINGLE) if is_name else None
    if weights is None:
        place = locate(source, revision)
        return place, make(place)
    with ThreadPoolExecutor(1) as pool:
        latest = pool.submit(locate, source, revision)
        try:
            config = layout.read_config(weights.with_name(layout.CONFIG))
            made = make(Location(str(source), weights.parent, config, True, revision))
        except Error:
            pass  # it is raised again below, unless the latest has no such fault
        else:
            if latest.result().folder == weights.parent:
                return latest.result(), made
            del made
    return latest.result(), make(latest.result())


def _on_names(name: str) -> str:
    known = [read_keymap(each).checkpoint for each in shipped()]
    example = next((each for each in known if each.endswith(f"/{name}")), "openai-community/gpt2")
    return f"a Hub model is named with its owner, as in {example}"
