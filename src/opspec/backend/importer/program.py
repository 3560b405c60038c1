"""What an import finds, before it is text: calls of ops over numbered tensors, in their scopes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from attrs import frozen

from opspec.spec.op import Op


@frozen
class Formula:
    """A size in the contract's names, as the network language writes it: `B`, `(H + 1) // 2`."""

    text: str

    def __repr__(self) -> str:
        return self.text


@frozen
class TensorType:
    """`shape` is `None` for a tensor between the calls that one torch call became."""

    shape: tuple[int | Formula, ...] | None
    rank: int
    dtype: str


@frozen
class Weight:
    """Where a weight's values come from. Weights with one `identity` are one tensor.

    `source` is its key in the original, or a made-up one for a constant. Only a `stored` one is in
    the original's `state_dict`. A `part` says which it is, of how many equal runs of rows.
    """

    source: str
    buffer: bool = False
    frozen: bool = False
    transposed: bool = False
    stored: bool = True
    part: tuple[int, int] | None = None

    @property
    def identity(self) -> str:
        return f"{self.source}[{self.part[0]}]" if self.part else self.source

    def of(self, whole: Any) -> Any:
        """Its values, as a view of the tensor that `source` names."""
        own = whole.chunk(self.part[1])[self.part[0]] if self.part else whole
        return own.t() if self.transposed else own


@frozen
class Call:
    """One call of an op.

    `inputs` pairs each tensor with its port, in the spec's order. `args` holds numbers, strings,
    flags, `None`, formulas and tuples of those; it may repeat a default. `weights` is by the op's
    own keys. `path` is that of the original's module or weight, where the call stands for one.
    """

    op: Op
    inputs: tuple[tuple[str, int], ...]
    args: Mapping[str, object]
    outputs: tuple[int, ...]
    weights: Mapping[str, Weight]
    path: str | None = None


@frozen
class Scope:
    """One run of one of the original's modules, whose class is `kind`. `path` starts at the root.

    A module that runs twice has two scopes. Tensors cross scopes freely, and no scope is empty.
    """

    kind: str
    path: str
    items: tuple[Call | Scope, ...]

    def calls(self) -> Iterator[Call]:
        for item in self.items:
            yield from item.calls() if isinstance(item, Scope) else [item]


@frozen
class Program:
    """Every call reaches an output, every input is read, and each output has its own call.

    `sizes` has the example's value of each run-time size. `settings` has the numbers that the
    original calls by a name, such as its config's `hidden_size`. `notes` are for comments.
    """

    root: Scope
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    tensors: Mapping[int, TensorType]
    dtype: str
    sizes: Mapping[str, int]
    settings: Mapping[str, int | float | tuple[int, ...]]
    notes: tuple[str, ...] = ()
    optional: frozenset[str] = frozenset()  # the inputs that may be left out

    def splits_cleanly(self) -> bool:
        """Whether each weight that is read in parts is read in all of them, and in no other way."""
        weights = [weight for call in self.root.calls() for weight in call.weights.values()]
        return all(
            {other.part for other in weights if other.source == source}
            == {(index, count) for index in range(count)}
            for source, count in {w.source: w.part[1] for w in weights if w.part}.items()
        )


@frozen
class Written:
    """A program's text, and the origin of each key in the `state_dict` of the model it builds."""

    text: str
    weights: Mapping[str, Weight]
