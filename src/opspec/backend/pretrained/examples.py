"""The inputs that a model of transformers takes, as far as its class and its config tell."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from attrs import frozen
from torch import Tensor

from opspec.base.diagnostics import error

BY_HAND = "load it with transformers yourself, and pass it to `opspec.from_torch` with an example"
_SIZES = {"B": 2, "N": 2, "choices": 3, "T": 7, "S": 9}
_SAMPLES = 4000


@frozen
class Input:
    """`port` is as a contract has it. `fixed` is for a model that takes only the example's size."""

    port: str
    example: Tensor
    fixed: str = ""


def inputs_of(model: Any, label: str, dtype: torch.dtype) -> Iterator[tuple[str, Input]]:
    """By transformers' keywords, and named and ordered as the zoo has them."""
    config, main, kind = model.config, model.main_input_name, type(model).__name__
    takes = inspect.signature(model.forward).parameters
    examples = _Examples(config, dtype)
    # A head that classifies makes the decoder's input of the encoder's.
    has_answer = config.is_encoder_decoder and "decoder_input_ids" in takes
    has_answer = has_answer and not kind.endswith(("Classification", "Answering"))
    padded: dict[str, int] = {}  # the axes of the mask
    if main == "input_ids":
        padded = _axes("B", "S" if has_answer else "T")
        if kind.endswith("MultipleChoice"):
            padded = _axes("B", "choices", "T")
        elif hasattr(model, "logit_scale") and "pixel_values" in takes:  # images against texts
            padded = _axes("N", "T")
            yield "pixel_values", examples.image(config.vision_config)
        yield main, examples.ids("prompt" if has_answer else "ids", padded)
    elif main == "pixel_values":
        yield main, examples.image(getattr(config, "encoder", config))
    elif main == "input_features" and config.model_type == "whisper":
        yield main, examples.mel(config.num_mel_bins, 2 * config.max_source_positions)
    elif main == "input_values" and hasattr(config, "num_mel_bins"):
        yield main, examples.mel(config.max_length, config.num_mel_bins)
    elif main == "input_values":
        padded = _axes("B") | {"S": _SAMPLES}
        yield main, Input("audio[B, S]", examples.noise(_SAMPLES))
    else:
        message = f"{label} takes `{main}`, whose shape its config does not tell"
        raise error("E_WEIGHTS", message, None, BY_HAND)
    if has_answer:
        yield "decoder_input_ids", examples.ids("answer", _axes("B", "T"))
    if padded and "attention_mask" in takes:
        mask = torch.ones(*padded.values(), dtype=torch.bool)
        mask[1, ..., -2:] = False
        yield "attention_mask", Input(_port("mask?", padded), mask)
    if padded and "token_type_ids" in takes and getattr(config, "type_vocab_size", 0) > 1:
        types = torch.zeros(*padded.values(), dtype=torch.int64)
        types[..., 1::2] = 1
        yield "token_type_ids", Input(_port("token_types?", padded), types)


def _axes(*names: str) -> dict[str, int]:
    return {name: _SIZES[name] for name in names}


def _port(name: str, axes: dict[str, int]) -> str:
    return f"{name}[{', '.join(axes)}]"


class _Examples:
    def __init__(self, config: Any, dtype: torch.dtype) -> None:
        self._text, self._dtype = config.get_text_config(), dtype
        self._draws = torch.Generator().manual_seed(0)

    def noise(self, *shape: int) -> Tensor:
        return torch.randn(_SIZES["B"], *shape, generator=self._draws, dtype=self._dtype)

    def ids(self, name: str, axes: dict[str, int]) -> Input:
        vocabulary = getattr(self._text, "vocab_size", 50)
        count = min(vocabulary, 50)
        example = torch.randint(count // 5, count, [*axes.values()], generator=self._draws)
        if type(end := getattr(self._text, "eos_token_id", None)) is int and end < vocabulary:
            example[..., -1] = end  # where some heads read
        return Input(_port(name, axes), example)

    def mel(self, rows: int, columns: int) -> Input:
        return Input(f"mel[B, {rows}, {columns}]", self.noise(rows, columns))

    def image(self, config: object) -> Input:
        size = getattr(config, "image_size", None) or 224
        rows, columns = (size, size) if isinstance(size, int) else size
        channels = getattr(config, "num_channels", 3)
        example = self.noise(channels, rows, columns)
        return Input(f"x[B, {channels}, H, W]", example, f"x[B, {channels}, {rows}, {columns}]")
