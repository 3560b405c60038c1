"""Every built-in op, through the same suite that a user's op gets."""

import pytest

import opspec
from opspec.verify.checks.accepted import laboratory
from opspec.verify.examples import check_expectations, expected_plan
from opspec.verify.suite import OpTest, op_tests

OPS = opspec.Registry()
each_op = pytest.mark.parametrize("name", OPS)
# `python run.py` runs every op's examples, and the thorough test has every check of the quick one.
each_category = pytest.mark.parametrize("name", [*{OPS[n].spec.category: n for n in OPS}.values()])


def passes(test, **options):
    outcome = test.run(**options)
    assert outcome.failure is None, str(outcome.failure)
    assert not outcome.skipped
    return outcome


@each_op
def test_examples_give_what_they_expect(name):
    spec = OPS[name].spec
    assert any(example.error is None for example in spec.examples)
    # Left out, these would be measured or unknown, and so not held against the module.
    assert spec.body or spec.weights is not None
    # Which of its clusters run depends on the targets.
    assert spec.body or spec.macs is not None or name == "adaptive_log_softmax_with_loss"
    for index, example in enumerate(spec.examples):
        with laboratory():
            if plan := expected_plan(OPS[name], index, example):
                check_expectations(spec, index, example, plan)


@pytest.mark.slow
@each_category
def test_examples(name):
    for test in op_tests(OPS[name], OPS[name].spec.examples, generated=False):
        passes(test)


@pytest.mark.slow
@each_category
def test_generated_cases(name):
    assert passes(OpTest(OPS[name])).cases["accepted"] >= 5


@pytest.mark.slow
@each_op
def test_many_generated_cases(name):
    assert passes(OpTest(OPS[name]), thorough=True).cases["accepted"] >= 15
