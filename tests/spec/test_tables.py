"""Specs are shared between networks, so nothing in their tables can be changed."""

import copy
import pickle
from collections.abc import Mapping

import attrs
import pytest

import opspec
from opspec.spec.format.forms import keys_of


def tables_in(value):
    if isinstance(value, Mapping):
        yield value
        value = tuple(value.values())
    elif attrs.has(type(value)):
        value = tuple(getattr(value, name) for name in keys_of(type(value)))
    for item in value if isinstance(value, tuple) else ():
        yield from tables_in(item)


@pytest.mark.parametrize("name", ["linear", "conv", "relu", "lstm"])
def test_no_table_of_a_spec_can_be_changed(name):
    tables = list(tables_in(opspec.Registry()[name].spec))
    assert len(tables) > 5
    changes = [
        *[("__setitem__", "a", 1), ("__delitem__", "a"), ("__ior__", {}), ("update", {})],
        *[("setdefault", "a"), ("pop", "a", None), ("popitem",), ("clear",)],
    ]
    for table in tables:
        for method, *args in changes:
            with pytest.raises(TypeError, match="read-only"):
                getattr(table, method)(*args)


def test_a_table_is_copied_and_pickled_whole():
    presets = opspec.Registry()["conv"].spec.presets
    for twin in (pickle.loads(pickle.dumps(presets)), copy.deepcopy(presets)):
        assert twin == presets != {}
        assert type(twin) is type(presets)
