"""Tells who asks a proxy for its class.

A model's `isinstance(x, Tensor)` must hear of the value that `x` stands for, or the trace would
silently take the other branch. torch's tracer and its C++ must hear of the proxy.
"""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType, FrameType

_TRACERS = "torch.fx.", "torch.overrides", "torch.utils._pytree", "opspec.backend.freeze."


def is_models_isinstance(frame: FrameType) -> bool:
    """Whether the frame is in a call of `isinstance`, and is not a tracer's."""
    if frame.f_code.co_name == "__instancecheck__" and frame.f_back:  # as for an abstract class
        frame = frame.f_back
    is_tracer = frame.f_globals.get("__name__", "").startswith(_TRACERS)
    return not is_tracer and frame.f_lasti in _isinstance_calls(frame.f_code)


@lru_cache(maxsize=256)
def _isinstance_calls(code: CodeType) -> frozenset[int]:
    """The offsets of the calls whose source text begins with that name."""
    starts = [
        (each, (each.positions.lineno, each.positions.col_offset))
        for each in dis.get_instructions(code)
        if each.positions and each.positions.col_offset is not None
    ]
    name = "LOAD_GLOBAL", isinstance.__name__
    named = {at for each, at in starts if (each.opname, each.argval) == name}
    return frozenset(each.offset for each, at in starts if at in named and "CALL" in each.opname)
