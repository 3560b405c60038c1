"""Continues a text with a checkpoint's model and its own tokenizer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch

from opspec.backend.checkpoints.sources import layout
from opspec.backend.extras import optional
from opspec.backend.freeze.steps import Stepping
from opspec.backend.generation.decoding import new_tokens
from opspec.backend.generation.request import roles_of
from opspec.backend.generation.sampling import is_whole
from opspec.backend.model.block import Network
from opspec.backend.pretrained.location import Location
from opspec.base.diagnostics import Error, error, read_text

_TOKENIZER, _SETTINGS = "tokenizer.json", "generation_config.json"
_WORTH_TUNING = 128  # new tokens; fewer are done before tuned steps would have paid for themselves


class Writer:
    """Reads a checkpoint's tokenizer and special tokens, which need none of its weights."""

    def __init__(self, place: Location) -> None:
        self._library = optional("tokenizers", "generate", "generating text")
        self._name, self._settings = place.name, dict(place.config)
        with suppress(Error):  # older checkpoints keep these settings in config.json
            self._settings |= layout.read_config(place.file(_SETTINGS))
        text = read_text(place.file(_TOKENIZER), "E_WEIGHTS")
        try:
            self._tokenizer = self._library.Tokenizer.from_str(text)
        except Exception as caught:  # the library raises nothing narrower
            message = f"the {_TOKENIZER} of {place.name} cannot be read: {caught}"
            raise error("E_WEIGHTS", message) from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    def pieces(
        self, model: Network, prompt: str, max_new_tokens: int, options: Mapping[str, Any]
    ) -> Iterator[str]:
        """The prompt and what follows it, or an encoder-decoder's answer, piece by piece."""
        roles, plan, ids = roles_of(model), model.plan, self._encoded(prompt)
        others = [n for n in plan.input_types if n not in (roles.ids, *plan.optional_inputs)]
        if others[1:] or any(plan.input_dtypes[name] != "int64" for name in others):
            message = f"{self._name} does not take text alone: it needs `{others[-1]}`"
            raise error("E_ARGUMENT", message, None, "give it to opspec.generate, in Python")
        context: dict[str, Any] = {name: torch.tensor([ids]) for name in others}
        if context:
            ids, prompt = self._special("decoder_start_token_id") or [0], ""
        stop = [token for token in self._special("eos_token_id") if token < roles.vocabulary]
        is_tuned = max_new_tokens > _WORTH_TUNING and not isinstance(roles.steps, Error)
        runner = Stepping(model) if is_tuned else model
        start = torch.tensor([ids])
        tokens = new_tokens(runner, start, max_new_tokens, stop=stop, **options, **context)
        # A token's text depends on those before it, and may end in the middle of a character.
        decoder = self._library.decoders.DecodeStream(skip_special_tokens=True)
        for token in ids:
            decoder.step(self._tokenizer, token)
        for token in map(int, tokens):
            piece = None if token in stop else decoder.step(self._tokenizer, token)
            yield prompt + (piece or "")
            prompt = ""

    def _encoded(self, prompt: str) -> list[int]:
        try:
            prompt.encode()
        except UnicodeEncodeError:
            raise error("E_ARGUMENT", "the prompt is not valid text in this locale") from None
        ids: list[int] = self._tokenizer.encode(prompt).ids or self._special("bos_token_id")
        if not ids:
            raise error("E_ARGUMENT", f"the prompt is empty, and {self._name} has no start token")
        return ids

    def _special(self, key: str) -> list[int]:
        value: Any = self._settings.get(key)
        return [
            n for n in (value if isinstance(value, list) else [value]) if is_whole(n) and n >= 0
        ]
