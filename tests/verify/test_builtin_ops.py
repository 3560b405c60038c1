"""Every built-in op, through the same suite that a user's op gets."""

import pytest

import opspec
from opspec.verify.suite import OpTest, op_tests

OPS = opspec.Registry()
each_op = pytest.mark.parametrize("name", OPS)


def passes(test, **options):
    outcome = test.run(**options)
    assert outcome.failure is None, str(outcome.failure)
    assert not outcome.skipped
    return outcome


@each_op
def test_examples(name):
    spec = OPS[name].spec
    assert any(example.error is None for example in spec.examples)
    # Left out, these would be measured or unknown, and so not held against the module.
    assert spec.body or (spec.weights is not None and spec.macs is not None)
    for test in op_tests(OPS[name], spec.examples, generated=False):
        passes(test)


@each_op
def test_generated_cases(name):
    assert passes(OpTest(OPS[name])).cases["accepted"] >= 5


@pytest.mark.slow
@each_op
def test_many_generated_cases(name):
    assert passes(OpTest(OPS[name]), thorough=True).cases["accepted"] >= 15
