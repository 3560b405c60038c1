"""A checkpoint of a family or head that the zoo lacks: transformers loads it for the importer."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from opspec.backend.checkpoints.sources import layout
from opspec.backend.checkpoints.sources.reading import read_checkpoint
from opspec.backend.extras import optional
from opspec.backend.importer.assembly import Imported
from opspec.backend.importer.importing import imported
from opspec.backend.model import capacity
from opspec.backend.model.drawing import CPU, drawing
from opspec.backend.pretrained.examples import BY_HAND, inputs_of
from opspec.backend.pretrained.family import family_of
from opspec.backend.pretrained.location import Location
from opspec.backend.pretrained.text import architecture_of
from opspec.base.diagnostics import Error, did_you_mean, error, short_listing
from opspec.spec.registry import builtin_registry

_CHOOSE = "name the class to load with `architecture=`"
_NEVER = {
    "auto_map": "names code of its own",
    "quantization_config": "is quantised",
    "experts_implementation": "names a kernel of its own",
}
_OTHER_LIBRARIES = {"timm": {"architecture", "num_features"}, "diffusers": {"_diffusers_version"}}
_BETWEEN_LAYERS = ("encoder_", "decoder_", "extract_features")
_READ_AT_LAST_END = [f"{name}ForSequenceClassification" for name in ("Bart", "MBart", "T5", "MT5")]


def imported_checkpoint(place: Location, architecture: str | None, dtype: torch.dtype) -> Imported:
    library = _library_for(place, architecture)
    kind = _class_for(library, place, architecture)
    stored = read_checkpoint(place.weights(), None, {}, None).content
    if architecture is None and _is_bare(stored, kind):
        kind = library.AutoModel
    with _in_transformers(library, place):
        model, report = kind.from_pretrained(
            place.folder,
            dtype=dtype,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # which are then reported, and refused below
            attn_implementation=_attention(kind),
        )
    if unfit := sorted(key for key, *_ in report["mismatched_keys"]):
        message = f"{place.name} has weights of other sizes than its {layout.CONFIG} says"
        raise error("E_WEIGHTS", f"{message}: {short_listing(unfit, 4)}")
    missing = sorted(report["missing_keys"])
    if missing and all(key.startswith("pooler.") for key in missing):
        model.pooler = None
    elif missing:  # transformers has drawn these at random
        message = f"{place.name} lacks weights of a {type(model).__name__}"
        raise error("E_WEIGHTS", f"{message}: {short_listing(missing, 4)}")
    return _imported(model, place.name, dtype)


def imported_config(place: Location) -> Imported:
    """With random weights, since a model must run to be imported."""
    library = _library_for(place, None)
    kind = _class_for(library, place, None)
    with _in_transformers(library, place):
        config = library.AutoConfig.from_pretrained(place.folder, trust_remote_code=False)
        make = kind.from_config if kind is library.AutoModel else kind._from_config
        options = {"dtype": torch.float32, "attn_implementation": _attention(kind)}
        with torch.device("meta"):
            size = sum(weight.nbytes for weight in make(config, **options).parameters())
    capacity.require(2 * size, CPU)
    with _in_transformers(library, place), drawing(0):
        model = make(config, **options)
    return _imported(model, place.name, torch.float32)


def _imported(model: Any, label: str, dtype: torch.dtype) -> Imported:
    inputs = dict(inputs_of(model.eval(), label, dtype))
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


def _library_for(place: Location, architecture: str | None) -> ModuleType:
    """transformers, if it can load the checkpoint by its own code."""
    if (kind := place.config.get("model_type")) is None:
        raise _of_another_library(place)
    if family := family_of(place.config):
        name = architecture or architecture_of(place)
        lacking = f"{place.name} is a {name!s:.80}, a head that the zoo's `{family.network}` lacks"
    else:
        lacking = f"{place.name} is of the family {kind!r:.80}, which the zoo lacks"
    for key, fault in _NEVER.items():
        if place.config.get(key):
            message = f"{lacking}, and it {fault}: its {layout.CONFIG} has `{key}`"
            raise error("E_WEIGHTS", message, None, BY_HAND)
    library = optional("transformers", "transformers", f"{lacking}. Importing it")
    if str(kind) not in library.CONFIG_MAPPING:
        raise error("E_WEIGHTS", f"{lacking}, and so does transformers {library.__version__}")
    return library


def _of_another_library(place: Location) -> Error:
    loader = "the library that saved it"
    message = f"the {layout.CONFIG} of {place.name} has no `model_type` to say what it is"
    for library, keys in _OTHER_LIBRARIES.items():
        if place.config.keys() >= keys:
            loader, message = library, f"{place.name} is {library}'s, not a model of transformers"
    helps = (
        f"load it with {loader}, and pass it to `opspec.from_torch` with an example",
        "or fill a network of your own with `opspec.load_weights`",
    )
    return error("E_WEIGHTS", message, None, *helps)


def _attention(kind: Any) -> str:
    """A config may name another kernel, which transformers would fetch from the Hub and run."""
    return "sdpa" if getattr(kind, "_supports_sdpa", False) else "eager"


@contextmanager
def _in_transformers(library: ModuleType, place: Location) -> Iterator[None]:
    """Without its progress bars, and its table of the weights that were not used."""
    logging = library.utils.logging
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if had_bars:
        logging.disable_progress_bar()
    try:
        yield
    except Exception as caught:  # it raises whatever a model's constructor does
        reason = str(caught).strip().partition("\n")[0][:400]
        raise error("E_WEIGHTS", f"transformers cannot load {place.name}: {reason}") from caught
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def _class_for(library: ModuleType, place: Location, chosen: str | None) -> Any:
    if (architecture := chosen or architecture_of(place)) is None:
        return library.AutoModel
    kind = getattr(library, architecture, None)
    if not (isinstance(kind, type) and issubclass(kind, library.PreTrainedModel)):
        helps = did_you_mean(architecture, dir(library))
        message = f"transformers has no model named `{architecture:.80}`"
        raise error("E_WEIGHTS", message, None, *helps, _CHOOSE)
    family = place.config["model_type"]
    # transformers itself goes by the family, whose layers may have the same names and compute else.
    if not chosen and _package(kind) != _package(library.CONFIG_MAPPING[family]):
        message = (
            f"{place.name} names the class {architecture}, which is not of the family {family!r}"
        )
        raise error("E_WEIGHTS", message, None, _CHOOSE)
    return kind


def _package(kind: type) -> str:
    return kind.__module__.rpartition(".")[0]


def _is_bare(stored: object, kind: Any) -> bool:
    """Whether a model without a head saved it, though its config names an encoder with one."""
    if not (kind.__name__.endswith("ForMaskedLM") and isinstance(stored, Mapping)):
        return False
    return not any(str(key).startswith(f"{kind.base_model_prefix}.") for key in stored)


class _AtLastEnd(nn.Module):
    """BART's or T5's classifier, whose own way to a text's last end has sizes that vary."""

    def __init__(self, whole: Any) -> None:
        super().__init__()
        self.body, self.end_id = whole.base_model_prefix, whole.config.eos_token_id
        self.add_module(self.body, whole.base_model)
        self.classification_head = whole.classification_head
        self.shift = getattr(whole, "_shift_right", lambda ids: None)  # BART's body does it itself
        self.eval()

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> dict[str, Tensor]:
        body, answer = self.get_submodule(self.body), self.shift(input_ids)
        hidden = body(input_ids, attention_mask, decoder_input_ids=answer, use_cache=False)[0]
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
