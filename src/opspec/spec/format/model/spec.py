"""The keys of a spec as a whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from attrs import Factory, field, frozen, has

from opspec.base.diagnostics import Diagnostic, Span
from opspec.spec.format.files import File, Tree, locate, origin
from opspec.spec.format.forms import (
    Form,
    Key,
    Keyed,
    ListOf,
    Parsed,
    Record,
    TableOf,
    key,
)
from opspec.spec.format.model.arguments import Argument
from opspec.spec.format.model.importing import StandsFor
from opspec.spec.format.model.stream import Stream
from opspec.spec.format.model.testing import Example, Reference, Verify
from opspec.spec.format.model.values import (
    EMPTY,
    FLAG,
    FORMULA,
    IMPORTS,
    SOURCE,
    TEXT,
    WHEN,
    WHOLE,
)
from opspec.symbolic.expression import Expression
from opspec.symbolic.pattern import Signature


@frozen
class PortDetail:
    """An entry of `[ports]`."""

    doc: str = key(TEXT, "One sentence, as plain text.", "")
    count: Expression | None = key(FORMULA, "How many tensors a variadic output has.", None)
    min: int = key(WHOLE, "The fewest tensors that a variadic input takes.", 1)
    when: Expression | None = key(FORMULA, "An output exists only where this holds.", None)
    below: Expression | None = key(
        FORMULA, "An integer input holds values from 0 up to, but not including, this.", None
    )
    holds_indices: Expression | None = key(
        FORMULA,
        "Where this holds, a `:number` input is int64. Elsewhere it has the first input's dtype.",
        None,
    )


@frozen
class Relation:
    """An entry of `relations`: its text alone, or a table."""

    require: Expression = key(FORMULA, "What must hold. `N == ...` also computes `N`.")
    when: Expression | None = key(FORMULA, WHEN, None)
    message: str | None = key(TEXT, "What to say when it fails. `{D}` shows a value.", None)
    stricter: bool = key(FLAG, "torch would run some calls that this refuses.", False)


@frozen
class Weight:
    """An entry of `[weights]`, under its `state_dict` key: its shape alone, or a table."""

    shape: Expression = key(FORMULA, "The shape, such as `[D, C, *kernel_size]`.")
    when: Expression | None = key(FORMULA, WHEN, None)
    each: Mapping[str, Expression] = key(
        TableOf(FORMULA),
        "One weight for each value of these, which fill `{name}` in the key.",
        EMPTY,
    )
    buffer: bool = key(FLAG, "A buffer: stored with the model, but not a parameter.", False)
    dtype: str | None = key(
        TEXT,
        "A dtype, or a `dtype` argument; the plan's, unless given. A complex one has the plan's "
        "precision, and at least float32's.",
        None,
    )
    norm: bool | None = key(
        FLAG,
        "It is a norm's gain or offset, which a random `init=` for a whole layer leaves alone. "
        "Unless given, that follows from its name, its torch layer and the op's category.",
        None,
    )


@frozen
class Code:
    """Python source: the text alone, or a table."""

    code: str = key(SOURCE, "An expression, or statements that end in `return`.")
    when: Expression | None = key(FORMULA, WHEN, None)


CODE = Record(Code, "code")


@frozen
class Torch:
    """The `[torch]` table. Its code sees `torch`, `nn`, `F`, `math`, arguments and sizes."""

    module: Code | None = key(CODE, "The torch module that the op is.", None)
    modules: Mapping[str, Code] = key(TableOf(CODE), "Submodules, by name.", EMPTY)
    parameters: Mapping[str, Code] = key(TableOf(CODE), "Parameters' first values, by name.", EMPTY)
    buffers: Mapping[str, Code] = key(TableOf(CODE), "Buffers' first values, by name.", EMPTY)
    setup: Code | None = key(CODE, "Statements run on the new module, `self`, once.", None)
    after_init: Code | None = key(
        CODE, "Statements run on `self` once `init=` or `tie=` has replaced a first value.", None
    )
    forward: Code | None = key(
        CODE, "The outputs, from the inputs. Beside `module`, it calls that as `module(x)`.", None
    )
    helpers: tuple[str, ...] = key(
        ListOf(SOURCE), f"Functions that the other code may call. {IMPORTS}", ()
    )

    @property
    def has_members(self) -> bool:
        """Whether its module may hold weights."""
        return bool(self.module or self.modules or self.parameters or self.buffers or self.setup)


@frozen
class Repair:
    """An entry of `[[repairs]]`: a call that networks often lack before this op."""

    when: Expression = key(FORMULA, "When to suspect it, from the first input's shape alone.")
    cause: str = key(TEXT, "What follows `<op> on line 3 is given <shape>,` in the help.")
    insert: str = key(TEXT, "The missing call, without its tensor, such as `flatten()`.")

    def applied_to(self, tensor: str) -> str:
        name, _, rest = self.insert.partition("(")
        return f"{name}({tensor}{'' if rest.strip() == ')' else ', '}{rest}"


@frozen
class Upgrade:
    """An entry of `[[upgrades]]`: how a stored call and its weights reach the next version."""

    owner: str = ""  # the spec whose file has it
    counts: bool = True  # false if it is inherited by an op that numbers its own versions
    version: int = key(WHOLE, "The version that it starts from.")
    positional: tuple[str, ...] | None = key(
        ListOf(TEXT), "That version's positional arguments, if they have changed.", None
    )
    defaults: Mapping[str, object] = key(
        TableOf(Form()), "That version's defaults, where they have changed.", EMPTY
    )
    args: Mapping[str, Expression] = key(
        TableOf(FORMULA), "The next version's arguments, from that version's.", EMPTY
    )
    removed: tuple[str, ...] = key(ListOf(TEXT), "Arguments that the next version lacks.", ())
    renamed_weights: Mapping[str, str] = key(
        TableOf(TEXT), "The new key of a weight, or of a submodule, by its old one.", EMPTY
    )
    weights: str | None = key(
        SOURCE,
        "Statements that change the dict `weights`, after the renaming. They see the call's "
        "arguments and sizes, as the present version names them.",
        None,
    )

    @property
    def identity(self) -> str:
        return f"{self.owner}@{self.version}"

    @property
    def new_names(self) -> frozenset[str]:
        """The arguments that it sets and does not read."""
        return frozenset(self.args).difference(*[value.names for value in self.args.values()])


@frozen
class Spec:
    """One op. `files` holds its own file, then its parents and groups."""

    name: str
    files: tuple[File, ...]
    tree: Tree = field(eq=False, repr=False)
    has_builtin_body: bool
    own_helper_files: tuple[File, ...] = ()  # those that are not built in
    conflicts: tuple[Diagnostic, ...] = ()  # between its parents; the later one's value is used
    version: int = key(WHOLE, "Raise it when stored models would no longer mean the same.")
    category: str = key(TEXT, "The section of the index that lists the op.")
    summary: str = key(TEXT, "One line for the index, as plain text.")
    extends: tuple[str, ...] = key(
        ListOf(TEXT), "Specs, or `_fragment` files, that this one adds to and overrides.", ()
    )
    takes: Mapping[str, tuple[str, ...]] = key(
        TableOf(ListOf(TEXT)),
        "Groups of arguments, each in a file `_NAME.args.toml`, with the arguments' names.",
        EMPTY,
    )
    shape: Signature = key(Parsed(Signature.parse), "The ports and their patterns.")
    relations: tuple[Relation, ...] = key(
        ListOf(Record(Relation, "require")), "What holds between sizes and arguments.", ()
    )
    macs: Expression | None = key(
        FORMULA, "Multiply-adds in matrix products and convolutions.", None
    )
    description: str = key(TEXT, "The page's prose, as Markdown.", "")
    related: tuple[str, ...] = key(ListOf(TEXT), "Ops that the page links to.", ())
    known_as: Mapping[str, tuple[str, ...]] = key(
        TableOf(ListOf(TEXT)),
        "The op's names in other libraries, by library: `torch`, `keras`, `onnx` or any other. "
        "Searches and the advice for an unknown name use them.",
        EMPTY,
    )
    stretch: tuple[str, ...] = key(
        ListOf(TEXT),
        "Inputs that may be stretched to the shape of another with the same pattern: their axes "
        "that are fixed at 1, and leading axes that they lack. The code gets them as they are.",
        (),
    )
    may_be_zero: tuple[str, ...] = key(
        ListOf(TEXT),
        "Sizes that are often 0, such as a number of boxes. A network's run-time size that stands "
        "for one may then be 0 too.",
        (),
    )
    takes_empty: bool = key(
        FLAG, "The code is right for any empty input, even where an output is not empty.", False
    )
    stretch_except: int = key(
        WHOLE,
        "How many last axes, such as a matrix's two, are left out of stretching. The patterns may "
        "then differ, and an input with fewer axes is left as it is.",
        0,
    )
    broadcasting: str | None = key(
        TEXT, "An op to suggest where this one refuses shapes that would broadcast.", None
    )
    repairs: tuple[Repair, ...] = key(
        ListOf(Record(Repair)), "Calls to suggest before this op, where one mends a network.", ()
    )
    body: str | None = key(SOURCE, "A composite's definition, in the network language.", None)
    reference: tuple[Reference, ...] = key(
        ListOf(Record(Reference, "code")), "Independent ways to compute the same numbers.", ()
    )
    args: Mapping[str, Argument] = key(TableOf(Record(Argument)), "The arguments.", EMPTY)
    presets: Mapping[str, Mapping[str, object]] = key(
        TableOf(TableOf(Form())), "Named sets of arguments, chosen with `policy=`.", EMPTY
    )
    ports: Mapping[str, PortDetail] = key(
        TableOf(Record(PortDetail, "doc")), "More about ports.", EMPTY
    )
    let: Mapping[str, Expression] = key(
        TableOf(FORMULA), "Named formulas, for use anywhere else in the spec.", EMPTY
    )
    weights: Mapping[str, Weight] | None = key(
        TableOf(Record(Weight, "shape")), "The parameters and buffers of the built module.", None
    )
    torch: Torch | None = key(Record(Torch), "How to build and run the op.", None)
    stream: Stream | None = key(Record(Stream), "How it goes on along a time axis.", None)
    stands_for: StandsFor = key(
        Record(StandsFor), "The torch calls and modules that it imports.", Factory(StandsFor)
    )
    verify: Verify = key(Record(Verify), "Hints for generated cases.", Factory(Verify))
    unsupported: Mapping[str, str] = key(
        TableOf(TEXT), "What the op cannot do (`compile`, `export`, `onnx`...), with why.", EMPTY
    )
    upgrades: tuple[Upgrade, ...] = key(
        ListOf(Record(Upgrade)), "How stored models of earlier versions are read.", ()
    )
    examples: tuple[Example, ...] = key(ListOf(Record(Example)), "Examples, which are tests.", ())

    @property
    def identity(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def path(self) -> Path:
        return self.files[0].path

    def origin(self, where: Key) -> tuple[File, Key]:
        """The file that gave a key, and the key there."""
        return origin(self.tree, where) or (self.files[0], where)

    def locate(self, where: Key) -> Span:
        """A key, in whichever file gave it."""
        return locate(where, self.files, self.tree)

    def file_of(self, code: str) -> File:
        """The file that has a piece of this spec's code."""
        return self.origin(self._key_of(code))[0]

    def lines_of(self, code: str) -> list[Span]:
        """Where each line of this spec's code is, blank ones too."""
        file, where = self.origin(self._key_of(code))
        return file.value_lines(where)

    def find_line(self, code: str, number: int) -> Span:
        lines = self.lines_of(code)
        return lines[min(number, len(lines)) - 1]

    def find(self, text: str) -> Span:
        """Where a piece of code or a formula begins, after any empty lines."""
        return self.find_line(text, len(text) - len(text.lstrip("\n")) + 1)

    def _key_of(self, text: str) -> Key:
        """Code knows its key. A formula, or a part of one, is looked for among the formulas."""
        if isinstance(text, Keyed):
            return text.key
        formulas = list(_formulas(self, ()))
        # A `[let]` entry or a computed default is worded as `name = formula`.
        same = (k for k, f in formulas if text in (f, *(f"{name} = {f}" for name in k[1:2])))
        around = (where for where, formula in formulas if text in formula)
        return next(same, None) or next(around, ("shape",))


def _formulas(value: object, where: Key) -> Iterator[tuple[Key, str]]:
    if isinstance(value, Expression | Signature):
        yield where, str(value)
    elif isinstance(value, Mapping | tuple):
        for part, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _formulas(item, (*where, part))
    elif has(type(value)):
        for name in Record(type(value)).keys:
            yield from _formulas(getattr(value, name), (*where, name))
