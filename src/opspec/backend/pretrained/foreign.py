"""A checkpoint of a family that the zoo lacks: transformers loads it, and it is then imported."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from attrs import frozen
from torch import Tensor, nn

from opspec.backend.checkpoints.sources import layout
from opspec.backend.checkpoints.sources.reading import read_checkpoint
from opspec.backend.extras import optional
from opspec.backend.importer.assembly import Imported
from opspec.backend.importer.importing import imported
from opspec.backend.model import capacity
from opspec.backend.model.drawing import CPU, drawing
from opspec.backend.pretrained.location import Location
from opspec.backend.pretrained.text import architecture_of, not_in_zoo
from opspec.base.diagnostics import Error, did_you_mean, error, short_listing
from opspec.spec.registry import builtin_registry

_BY_HAND = "load it with transformers yourself, and pass it to `opspec.from_torch` with an example"
_NEVER = {
    "auto_map": "names code of its own",
    "quantization_config": "is quantised",
    "experts_implementation": "names a kernel of its own",
}
_BETWEEN_LAYERS = ("encoder_", "decoder_", "extract_features")
_READ_AT_LAST_END = ("BartForSequenceClassification", "MBartForSequenceClassification")
_BATCH, _LENGTH, _OTHER_LENGTH, _SAMPLES = 2, 7, 5, 4000


@frozen
class _Input:
    """`port` is as a contract has it. `fixed` is for a model that takes only the example's size."""

    port: str
    example: Tensor
    fixed: str = ""


def imported_checkpoint(place: Location, architecture: str | None, dtype: torch.dtype) -> Imported:
    library = _library_for(place)
    kind = _class_named(library, architecture or architecture_of(place))
    stored = read_checkpoint(place.weights(), None, {}, None).content
    if architecture is None and _is_bare(stored, kind):
        kind = library.AutoModel
    with _in_transformers(place):
        model, report = kind.from_pretrained(
            place.folder,
            dtype=dtype,
            trust_remote_code=False,
            output_loading_info=True,
            attn_implementation=_attention(kind),
        )
    missing = sorted(report["missing_keys"])
    if missing and all(key.startswith("pooler.") for key in missing):
        model.pooler = None
    elif missing:  # transformers has drawn these at random
        message = f"{place.name} lacks weights of a {type(model).__name__}"
        raise error("E_WEIGHTS", f"{message}: {short_listing(missing, 4)}")
    return _imported(model, place.name, dtype)


def imported_config(place: Location) -> Imported:
    """With random weights, since a model must run to be imported."""
    library = _library_for(place)
    kind = _class_named(library, architecture_of(place))
    with _in_transformers(place):
        config = library.AutoConfig.from_pretrained(place.folder, trust_remote_code=False)
        make = kind.from_config if kind is library.AutoModel else kind._from_config
        options = {"dtype": torch.float32, "attn_implementation": _attention(kind)}
        with torch.device("meta"):
            size = sum(weight.nbytes for weight in make(config, **options).parameters())
    capacity.require(2 * size, CPU)
    with _in_transformers(place), drawing(0):
        model = make(config, **options)
    return _imported(model, place.name, torch.float32)


def _imported(model: Any, label: str, dtype: torch.dtype) -> Imported:
    inputs = dict(_inputs_of(model.eval(), label, dtype))
    if type(model).__name__ in _READ_AT_LAST_END:
        model = _AtLastEnd(model)
    model.register_forward_hook(lambda module, args, outputs: _results(outputs))
    named: dict[str, object] = {keyword: each.example for keyword, each in inputs.items()}
    if "use_cache" in inspect.signature(model.forward).parameters:
        named["use_cache"] = False

    def under(ports: list[str]) -> Imported:
        return imported(model, (), named, ", ".join(ports), builtin_registry())

    try:
        return under([each.port for each in inputs.values()])
    except Error:
        if not any(each.fixed for each in inputs.values()):
            raise
    return under([each.fixed or each.port for each in inputs.values()])


def _library_for(place: Location) -> ModuleType:
    """transformers, if it can load the checkpoint by its own code."""
    lacking = not_in_zoo(place)
    if place.config.get("model_type") is None:
        raise error("E_WEIGHTS", lacking, None, "`opspec.load_weights` fills any network")
    for key, fault in _NEVER.items():
        if place.config.get(key):
            message = f"{lacking}, and it {fault}: its {layout.CONFIG} has `{key}`"
            raise error("E_WEIGHTS", message, None, _BY_HAND)
    library = optional("transformers", "transformers", f"{lacking}. Importing it")
    if str(place.config["model_type"]) not in library.CONFIG_MAPPING:
        raise error("E_WEIGHTS", f"{lacking}, and so does transformers {library.__version__}")
    return library


def _attention(kind: Any) -> str:
    """A config may name another kernel, which transformers would fetch from the Hub and run."""
    return "sdpa" if getattr(kind, "_supports_sdpa", False) else "eager"


@contextmanager
def _in_transformers(place: Location) -> Iterator[None]:
    try:
        yield
    except Exception as caught:  # it raises whatever a model's constructor does
        reason = str(caught).strip().partition("\n")[0][:400]
        raise error("E_WEIGHTS", f"transformers cannot load {place.name}: {reason}") from caught


def _class_named(library: ModuleType, architecture: str | None) -> Any:
    if architecture is None:
        return library.AutoModel
    kind = getattr(library, architecture, None)
    if not (isinstance(kind, type) and issubclass(kind, library.PreTrainedModel)):
        helps = did_you_mean(architecture, dir(library))
        message = f"transformers has no model named `{architecture:.80}`"
        raise error("E_WEIGHTS", message, None, *helps, "name one with `architecture=`")
    return kind


def _is_bare(stored: object, kind: Any) -> bool:
    """Whether a model without a head saved it, though its config names an encoder with one."""
    if not (kind.__name__.endswith("ForMaskedLM") and isinstance(stored, Mapping)):
        return False
    return not any(str(key).startswith(f"{kind.base_model_prefix}.") for key in stored)


class _AtLastEnd(nn.Module):
    """BART's classifier. Its own way to each text's last end has sizes that depend on the ids."""

    def __init__(self, whole: Any) -> None:
        super().__init__()
        self.model, self.classification_head = whole.model, whole.classification_head
        self.end_id = whole.config.eos_token_id
        self.eval()

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> dict[str, Tensor]:
        hidden = self.model(input_ids, attention_mask=attention_mask, use_cache=False)[0]
        last = (input_ids == self.end_id).cumsum(1).argmax(1)
        chosen = hidden.gather(1, last[:, None, None].expand(-1, 1, hidden.shape[-1]))
        return {"logits": self.classification_head(chosen[:, 0])}


def _results(outputs: Mapping[str, object]) -> dict[str, Tensor]:
    """A head's outputs, or the last hidden states and the pooled vector where there is none."""
    found = {
        name: value
        for name, value in outputs.items()
        if isinstance(value, Tensor) and not name.startswith(_BETWEEN_LAYERS)
    }
    if any("logits" in name for name in found):
        found.pop("last_hidden_state", None)
    return found


def _inputs_of(model: Any, label: str, dtype: torch.dtype) -> Iterator[tuple[str, _Input]]:
    """By transformers' keywords, and named and ordered as the zoo has them."""
    config, main = model.config, model.main_input_name
    takes = inspect.signature(model.forward).parameters
    draws = torch.Generator().manual_seed(0)
    # A head that classifies makes the decoder's input of the encoder's.
    has_answer = config.is_encoder_decoder and "decoder_input_ids" in takes
    has_answer = has_answer and not type(model).__name__.endswith(("Classification", "Answering"))
    text = config.get_text_config()

    def ids(port: str, length: int) -> _Input:
        count = min(getattr(text, "vocab_size", 50), 50)
        example = torch.randint(count // 5, count, (_BATCH, length), generator=draws)
        if type(end := getattr(text, "eos_token_id", None)) is int and end < text.vocab_size:
            example[:, -1] = end  # where some heads read
        return _Input(port, example)

    def mask(axes: str, length: int) -> _Input:
        return _Input(
            f"mask?[{axes}]", torch.arange(length) < torch.tensor([[length], [length - 2]])
        )

    if main == "input_ids" and hasattr(model, "logit_scale"):  # it scores images against texts
        yield "pixel_values", _image(config.vision_config, draws, dtype)
        yield main, ids("ids[N, T]", _LENGTH)
        padding = mask("N, T", _LENGTH)
    elif main == "input_ids":
        axes = "B, S" if has_answer else "B, T"
        yield main, ids(f"{'prompt' if has_answer else 'ids'}[{axes}]", _LENGTH)
        padding = mask(axes, _LENGTH)
    elif main == "input_values":
        audio = torch.randn(_BATCH, _SAMPLES, generator=draws, dtype=dtype)
        yield main, _Input("audio[B, S]", audio)
        padding = mask("B, S", _SAMPLES)
    elif main == "pixel_values":
        yield main, _image(getattr(config, "encoder", config), draws, dtype)
        padding = None
    else:
        message = f"{label} takes `{main}`, whose shape its config does not tell"
        raise error("E_WEIGHTS", message, None, _BY_HAND)
    if has_answer:
        yield "decoder_input_ids", ids("answer[B, T]", _OTHER_LENGTH)
    if padding and "attention_mask" in takes:
        yield "attention_mask", padding
    if "token_type_ids" in takes and getattr(config, "type_vocab_size", 0) > 1:
        yield (
            "token_type_ids",
            _Input("token_types?[B, T]", (torch.arange(_LENGTH) % 2).repeat(_BATCH, 1)),
        )


def _image(config: object, draws: torch.Generator, dtype: torch.dtype) -> _Input:
    size, channels = getattr(config, "image_size", None) or 224, getattr(config, "num_channels", 3)
    rows, columns = (size, size) if isinstance(size, int) else size
    example = torch.randn(_BATCH, channels, rows, columns, generator=draws, dtype=dtype)
    return _Input(f"x[B, {channels}, H, W]", example, f"x[B, {channels}, {rows}, {columns}]")
