"""The parts that `torch.compile`, data parallelism and their kin add to a model's keys."""

from __future__ import annotations

from torch import Tensor, nn

_INNER = frozenset({"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"})
_PARALLEL = "module"  # unlike those, this may also be a layer's own name


def spellings(key: str) -> list[str]:
    """A stored key as it is, and then with more and more of what may be wrappers left out."""
    parts = _parts(key)
    found = [key, ".".join(parts)]
    while _PARALLEL in parts[:-1]:
        parts.remove(_PARALLEL)
        found.append(".".join(parts))
    return found


class Bare:
    """A model's layers and weights, by the names that they have without wrappers."""

    def __init__(self, model: nn.Module) -> None:
        modules: dict[str, nn.Module] = dict(model.named_modules(remove_duplicate=False))
        self._parallel = {
            (*_parts(path), _PARALLEL)
            for path, module in modules.items()
            if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
        }
        # A wrapper comes before what it wraps, which so takes its name.
        self.layers = {self.name(path): module for path, module in modules.items()}
        state = model.state_dict(keep_vars=True)
        self.state = {key: value for key, value in state.items() if isinstance(value, Tensor)}
        self.slots = {self.name(key): tensor for key, tensor in self.state.items()}

    def name(self, key: str) -> str:
        parts = _parts(key)
        kept = [p for end, p in enumerate(parts, 1) if tuple(parts[:end]) not in self._parallel]
        return ".".join(kept)


def _parts(key: str) -> list[str]:
    return [part for part in key.split(".") if part not in _INNER] if key else []
