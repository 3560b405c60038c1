"""Holds the `edit` that `load` is given to the changes that the saved model records."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from opspec.backend.model.block import Network
from opspec.backend.weights.changes import changed_layers, settings
from opspec.backend.weights.header import State
from opspec.base.diagnostics import Diagnostic, Error, error, short_listing


def check_edit(source: Path, model: Network, state: State) -> None:
    """`edit` must make the changes that the file records, and no others."""
    changed = changed_layers(model)
    if unchanged := state.changed.keys() - changed.keys():
        raise needs_edit(source, {name: state.changed[name] for name in sorted(unchanged)})
    now = settings(model, changed)
    classes = {path: {"class": kind.removeprefix("FSDP")} for path, kind in state.changed.items()}
    differences = [
        f"`{path[:80]}` was as its plan has it, and is now {kind}"
        for path, kind in changed.items()
        if path not in state.changed
    ]
    for path, then in (state.settings or classes).items():
        differences += [
            f"the {name[:80]} of `{path[:80]}` was {value[:80]}, and is now {found}"
            for name, value in then.items()
            if (found := now.get(path, {"class": "missing"}).get(name, value)) != value
        ][:1]
    if state.settings:
        added = now.keys() - state.settings.keys() - changed.keys()
        differences += [f"`{path}` was not there" for path in sorted(added)]
    if differences:
        message = f"`edit` does not make the changes that {source} records: {differences[0]}"
        fix = "make the same changes as before saving, and any others after loading"
        raise Error(Diagnostic("E_WEIGHTS", message, notes=tuple(differences[1:6]), helps=(fix,)))


def needs_edit(source: Path, changed: Mapping[str, str]) -> Error:
    message = (
        f"{source} was saved after changes that its plan cannot rebuild: {named_layers(changed)}"
    )
    fix = "pass a function that makes the same changes to a model: opspec.load(path, edit=function)"
    return error("E_WEIGHTS", message, None, fix)


def named_layers(changed: Mapping[str, str]) -> str:
    shown = [f"`{path[:80] or 'the model'}` ({kind[:80]})" for path, kind in changed.items()]
    return short_listing(shown, 4)
