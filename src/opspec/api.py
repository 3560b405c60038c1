"""The functions that users call. Torch is imported only by those that need a model."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from opspec.base import resources
from opspec.base.collector import collector_paused
from opspec.base.diagnostics import Error, did_you_mean, error, listing, read_text
from opspec.base.dtypes import dtype_name
from opspec.explain import analysis
from opspec.frontend.source import Source
from opspec.ir.network import Analysis
from opspec.plan.plan import Backend, Plan, from_json, question, resolved
from opspec.plan.request import Request, make_request
from opspec.plan.sidecar import read_network
from opspec.spec.registry import Registry, default_registry

if TYPE_CHECKING:
    import torch

    from opspec.backend.model.block import Network
    from opspec.backend.stream.session import Session
    from opspec.report.diff import Diff

    DType = str | torch.dtype | None
    Shape = Sequence[int | str | None]
    Shapes = Shape | Mapping[str, Shape | None] | None


def torch_backend() -> Backend:
    from opspec.backend.model import build

    return build


def resolve(
    source: str | os.PathLike[str],
    *,
    input_shape: Shapes = None,
    output_shape: Shapes = None,
    shape: str | None = None,
    input_dtype: DType | Mapping[str, DType] = None,
    dtype: DType = None,
    constants: Mapping[str, object] | None = None,
    registry: Registry | None = None,
) -> Plan:
    """Work out every size of a network, given as text or as a `Path`.

    `input_shape` and `output_shape` are tuples, or dicts of them by name, in which a string is a
    run-time size and `None` a size to infer. They override the contract line, as does `shape`,
    which is a contract or its left side as text. `constants` override the network's own.
    A file with no contract line takes it from the JSON file of the same name beside it.
    `dtype` is float32 unless that file names another.
    Raises `opspec.Error` with every mistake found.
    """
    text, request = _request(
        source, shape, input_shape, output_shape, input_dtype, dtype, constants
    )
    return resolved(request, _ops(registry), torch_backend, text)


def analyze(
    source: str | os.PathLike[str],
    *,
    input_shape: Shapes = None,
    output_shape: Shapes = None,
    shape: str | None = None,
    input_dtype: DType | Mapping[str, DType] = None,
    dtype: DType = None,
    constants: Mapping[str, object] | None = None,
    registry: Registry | None = None,
) -> Analysis:
    """What `resolve` finds, without raising: the `nodes` that resolve, and the `diagnostics`."""
    try:
        options = shape, input_shape, output_shape, input_dtype, dtype, constants
        text, request = _request(source, *options)
        return analysis.analyze(question(request, _ops(registry), torch_backend, text))
    except Error as caught:
        return analysis.unresolved(dtype_name(dtype or "float32"), *caught.diagnostics)


def _request(
    source: str | os.PathLike[str],
    shape: str | None,
    input_shape: Shapes,
    output_shape: Shapes,
    input_dtype: DType | Mapping[str, DType],
    dtype: DType,
    constants: Mapping[str, object] | None,
) -> tuple[Source, Request]:
    text, own_dtype = read_network(source)
    dtype = own_dtype if dtype is None else dtype
    return text, make_request(text, shape, input_shape, output_shape, input_dtype, dtype, constants)


def plan_from_json(text: str, *, registry: Registry | None = None) -> Plan:
    """The plan that `plan.to_json()` wrote. `registry` must hold any of your own ops in it."""
    return from_json(text, _ops(registry), torch_backend)


def diff(
    old: Plan | torch.nn.Module | str | os.PathLike[str],
    new: Plan | torch.nn.Module | str | os.PathLike[str],
    *,
    registry: Registry | None = None,
) -> Diff:
    """How two networks differ in structure. The result is false if they do not.

    Each is a plan, a model, a network's text or `Path`, or the file of a plan's JSON or of a
    saved model.
    """
    from opspec.report.diff import Diff

    return Diff(as_plan(old, registry), as_plan(new, registry))


def as_plan(
    source: Plan | torch.nn.Module | str | os.PathLike[str], registry: Registry | None
) -> Plan:
    """The plan of whatever `diff` takes."""
    from opspec.plan.stored_files import STORED_SUFFIXES, is_saved_model, is_stored

    if isinstance(source, Plan):
        return source
    if isinstance(source, str) and "\n" not in source and source.endswith(STORED_SUFFIXES):
        source = Path(source)
    if isinstance(source, os.PathLike) and is_stored(path := Path(source)):
        if is_saved_model(path):
            return load(path, device="meta", registry=registry).plan
        return plan_from_json(read_text(path, "E_SYNTAX"), registry=registry)
    if isinstance(source, str | os.PathLike):
        return resolve(source, registry=registry)
    from opspec.backend.weights.changes import unchanged_network

    return unchanged_network(source, "diff").plan


def _ops(registry: Registry | None) -> Registry:
    if registry is not None and not isinstance(registry, Registry):
        message = f"`registry` must be a Registry, not {type(registry).__name__}"
        raise error("E_ARGUMENT", message, None, "as in registry=opspec.Registry(folder)")
    return default_registry() if registry is None else registry


def network(
    source: str | os.PathLike[str],
    *,
    device: torch.types.Device = None,
    seed: int | None = None,
    **options: Any,
) -> Network:
    """Resolve a network and build it. `options` are those of `resolve`."""
    return cast("Network", resolve(source, **options).build(device=device, seed=seed))


def from_torch(
    module: torch.nn.Module,
    /,
    *example_inputs: object,
    shape: str | None = None,
    registry: Registry | None = None,
    **named_inputs: object,
) -> Network:
    """A module's function and weights as an opspec model, whose text is `model.plan.source`.

    The examples are what `module` is called with. `shape` is a contract's left side, and names the
    run-time sizes; without it only the batch is one, where the module allows. The two are compared
    before the model is returned, and `module` is left as it was.
    """
    from opspec.backend.importer.importing import imported

    return imported(module, example_inputs, named_inputs, shape, _ops(registry)).model


def zoo_names() -> list[str]:
    return sorted(path.stem for path in resources.NETWORKS.glob("*.opnet"))


def zoo(name: str) -> Path:
    """The path of a network that ships with opspec."""
    names = zoo_names()
    if name not in names:
        helps = did_you_mean(str(name), names) or (f"it has {listing(names)}",)
        raise error("E_NAME", f"the zoo has no network `{name}`", None, *helps)
    return resources.NETWORKS / f"{name}.opnet"


def save(model: torch.nn.Module, path: str | os.PathLike[str]) -> None:
    """Write a model's weights and plan as one safetensors file. An old file is replaced whole."""
    from opspec.backend.weights import saving

    saving.save(model, path)


def load(
    path: str | os.PathLike[str],
    *,
    device: torch.types.Device = None,
    registry: Registry | None = None,
    edit: Callable[[Network], object] | None = None,
) -> Network:
    """The model that `save` wrote. Nothing in the file is run.

    `registry` must hold any of your own ops that it uses. If layers had been replaced, `edit` is
    called on the rebuilt model to replace them again, before the weights go in.
    """
    from opspec.backend.weights import loading

    return loading.load(path, _ops(registry), torch_backend, device, edit)


def load_weights(
    model: torch.nn.Module,
    source: str | os.PathLike[str] | Mapping[str, object],
    keymap: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    skip: str | Iterable[str] = (),
    revision: str | None = None,
    entry: str | None = None,
    config: str | os.PathLike[str] | Mapping[str, object] | None = None,
    part: str | None = None,
) -> None:
    """Fill a model from a checkpoint: every weight, or on any mismatch none.

    `source` is a file from safetensors or `torch.save`, a folder, a Hugging Face model name (at
    `revision`) or a dict. `entry` chooses among the state dicts of a training checkpoint. `keymap`
    is a shipped key map's name, a TOML file or a dict; a zoo network finds its own. `skip` names
    parts of the model, or of the checkpoint, to leave out, and takes globs. `config` is a file or
    a dict that takes the place of the config.json beside the weights. `part` is the path of the
    one layer to fill, such as an imported network, and is the same as passing that layer.
    """
    from opspec.backend.checkpoints import loading

    loading.load_weights(model, source, keymap, skip, revision, entry, config, part)


def from_pretrained(
    name_or_folder: str | os.PathLike[str],
    *,
    dtype: DType = None,
    device: torch.types.Device = None,
    revision: str | None = None,
    architecture: str | None = None,
) -> Network:
    """A checkpoint's model, in eval mode, from its name on the Hugging Face Hub or its folder.

    It is float32 unless `dtype` says otherwise. `architecture` names the class of transformers to
    take the head from, in place of the one in config.json. No code of the checkpoint's is run.
    """
    with collector_paused():  # it would walk all of torch several times while that is imported
        from opspec.backend.pretrained import loading

        options = dtype or "float32", device, revision, architecture
        return loading.from_pretrained(name_or_folder, *options, torch_backend)


def export_onnx(
    model: torch.nn.Module | Session,
    path: str | os.PathLike[str],
    *example_inputs: torch.Tensor,
    guard: bool = True,
    start: str | os.PathLike[str] | None = None,
) -> None:
    """Write a model as ONNX, once onnxruntime has been seen to give the model's own outputs.

    Ports keep their names and run-time sizes stay dynamic. The check uses random inputs of many
    sizes, and `example_inputs` too if they are given. The file refuses sizes that break the plan's
    conditions, unless `guard` is false.

    For a session, it writes one step, with the state as inputs and outputs. Where the first state
    must be computed, as from a prompt, `start` is the file for the graph that gives it.
    """
    from opspec.backend.onnx import export, step
    from opspec.backend.stream.session import Session

    if isinstance(model, Session):
        step.export_step(model.steps, path, example_inputs, start, guard)
    elif start is not None:
        message = "`start` is for the export of a step"
        raise error("E_ARGUMENT", message, None, "pass opspec.stream(model) in place of the model")
    else:
        export.export_onnx(model, path, example_inputs, guard)


def export_python(model_or_plan: torch.nn.Module | Plan, path: str | os.PathLike[str]) -> None:
    """Write a network as a Python file that defines `class Model`, and needs only torch.

    The file holds no weights: `Model()` takes the model's `state_dict` as it is. A plan is written
    without importing torch.
    """
    from opspec.backend.emit.export import write_python

    if isinstance(model_or_plan, Plan):
        write_python(model_or_plan, path, model_or_plan.dtype)
    else:
        from opspec.backend.weights.changes import unchanged_network

        model = unchanged_network(model_or_plan, "export_python")
        write_python(model.plan, path, dtype_name(model.compute))


def freeze(
    model: torch.nn.Module, *example_inputs: torch.Tensor, **named_inputs: torch.Tensor
) -> torch.nn.Module:
    """A faster copy of a model, for inference only, tuned on the example inputs."""
    from opspec.backend.freeze.freezing import freeze as frozen_copy

    return frozen_copy(model, *example_inputs, **named_inputs)


def stream(model: torch.nn.Module, along: str | None = None, **context: torch.Tensor) -> Session:
    """A session, which takes a sequence in chunks and gives what the whole pass would for each.

    `along` names the size of the time axis, where several could be meant. Inputs without that axis
    are `context`: give them here by name, or with the first chunk. A session computes what the
    model does in eval mode, without gradients. A network that looks ahead is refused.
    """
    from opspec.backend.stream.session import Session
    from opspec.backend.stream.steps import steps_of

    return Session(steps_of(model, along), context)


def generate(
    model: torch.nn.Module,
    ids: torch.Tensor,
    max_new_tokens: int = 32,
    *,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stop: int | Iterable[int] | None = None,
    suppress: int | Iterable[int] | None = None,
    mask: torch.Tensor | None = None,
    **inputs: torch.Tensor | None,
) -> torch.Tensor:
    """Continue each row of `ids`, `[B, T]`. Gives the prompt and then the new tokens.

    Decoding is greedy unless a `temperature` is given; `top_k` and then `top_p` narrow the draw,
    and a `seed` makes it without the global generator. A row ends with a `stop` token, which it
    repeats until all have ended. Tokens in `suppress` are never chosen. `mask` is true at the real
    tokens of prompts that are padded on the left. The model's other `inputs` go by name.
    """
    from opspec.backend.generation import decoding

    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    options = {**sampling, "stop": stop, "suppress": suppress, "mask": mask}
    return decoding.generate(model, ids, max_new_tokens, **options, **inputs)


def generate_tokens(
    model: torch.nn.Module, ids: torch.Tensor, max_new_tokens: int = 32, **options: Any
) -> Iterator[torch.Tensor]:
    """The new tokens of `generate` as they come, each a tensor `[B]`. It takes the same options."""
    from opspec.backend.generation import decoding

    return decoding.new_tokens(model, ids, max_new_tokens, **options)
