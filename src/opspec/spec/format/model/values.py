"""The forms of value that most keys have."""

from __future__ import annotations

from attrs import Factory

from opspec.spec.format.files import File as File
from opspec.spec.format.forms import (
    Parsed,
    Scalar,
    Source,
    Table,
)
from opspec.symbolic.expression import Expression

TEXT = Scalar(str)
SOURCE = Source()
FLAG = Scalar(bool)
WHOLE = Scalar(int)
NUMBER = Scalar(int, float)
FORMULA = Parsed(Expression.parse)
EMPTY: object = Factory(Table)
IMPORTS = "`from .name import f` takes one from `name.py`, beside the spec."
WHEN = "A condition on the arguments. Where it is false, this entry is left out."
