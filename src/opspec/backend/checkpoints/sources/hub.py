"""Fetches from the Hugging Face Hub the files of one model, and no others."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from types import ModuleType

from opspec.backend.checkpoints.sources import layout
from opspec.backend.extras import optional
from opspec.base.diagnostics import Diagnostic, Error, error

_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?P<inner>(/\w[\w.=+-]*)*)", re.ASCII)
# These are asked for by name, which the client can answer from its cache with no network.
_USUAL = ((layout.SINGLE, layout.INDEX), (layout.TORCH_SINGLE, layout.TORCH_INDEX))
_QUIET_SECONDS = 2


def names_a_model(text: str) -> bool:
    """`owner/model`, perhaps with a folder or a file of the model after it."""
    name = _NAME.fullmatch(text) if len(text) < 200 else None
    if name is None or Path(text).exists():
        return False
    if name["inner"]:
        return not Path(name["repository"]).exists()
    return not text.endswith((*layout.SUFFIXES, ".json"))


def download(name: str, revision: str | None) -> Path:
    """The model's file or index, with its shards and its config.json beside it."""
    client = optional("huggingface_hub", "hub", f"downloading {name}")
    repository, inner = _parts(name)

    def fetch(folder: PurePosixPath, *files: str) -> Path:
        wanted = [glob.escape(str(folder / file)) for file in (*files, layout.CONFIG)]
        with _keeping_the_reason(name):
            root = client.snapshot_download(
                repository,
                revision=revision,
                allow_patterns=wanted,
                tqdm_class=_patient_bar(client),
            )
        return Path(root, folder)

    def find() -> PurePosixPath:
        if inner.name.endswith(layout.SUFFIXES):
            return inner
        for files in _USUAL:
            folder = fetch(inner, *files)
            if there := [file for file in files if (folder / file).exists()]:
                return inner / there[0]
        with _keeping_the_reason(name):
            paths = map(PurePosixPath, client.list_repo_files(repository, revision=revision))
        below = [str(path.relative_to(inner)) for path in paths if inner in path.parents]
        return inner / layout.main_file(below, name)

    main = find()
    path = fetch(main.parent, main.name) / main.name
    if not path.exists():
        raise error("E_WEIGHTS", f"the Hub model {repository} has no file {main}")
    if path.suffix == ".json":
        fetch(main.parent, *sorted(set(layout.shards_of(path).values())))
    return path


def download_config(name: str, revision: str | None, file: str = layout.CONFIG) -> Path:
    """The model's config.json or another small file, and nothing else."""
    client = optional("huggingface_hub", "hub", f"downloading {name}")
    repository, inner = _parts(name)
    with _keeping_the_reason(name):
        return Path(client.hf_hub_download(repository, str(inner / file), revision=revision))


def cached(name: str, revision: str | None, file: str) -> Path | None:
    """The file as it was last fetched, without asking the Hub."""
    client = optional("huggingface_hub", "hub", f"downloading {name}")
    repository, inner = _parts(name)
    with _keeping_the_reason(name):
        found = client.try_to_load_from_cache(repository, str(inner / file), revision=revision)
    return Path(found) if isinstance(found, str) else None


def _patient_bar(client: ModuleType) -> type:
    """The client's progress bar, but only on a terminal, and only for a fetch that takes time."""

    class Bar(client.utils.tqdm):  # type: ignore[name-defined,misc]
        def __init__(self, *args: object, **options: object) -> None:
            super().__init__(*args, **options | {"delay": _QUIET_SECONDS, "disable": None})

    return Bar


def _parts(name: str) -> tuple[str, PurePosixPath]:
    """The repository, and the path in it."""
    owner, model, *parts = name.split("/")
    return f"{owner}/{model}", PurePosixPath(*parts)


@contextmanager
def _keeping_the_reason(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as caught:  # the client raises its own errors and its HTTP library's
        told = f"{caught}\n{caught.__cause__ or ''}".splitlines()
        lines = list(dict.fromkeys(line.strip()[:400] for line in told if line.strip()))
        first, *rest = lines or [type(caught).__name__]
        message = f"{name} is not a path here, and could not be downloaded: {first}"
        raise Error(Diagnostic("E_WEIGHTS", message, notes=tuple(rest[:8]))) from caught
