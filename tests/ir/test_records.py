"""The IR: frozen records that know their place in the text, and hold no solver."""

import gc
from types import MappingProxyType

import pytest

import opspec
from opspec.frontend.draft import Draft
from opspec.infer.solver import Solver
from opspec.ir.graph import Graph

TEXT = """x[B, 8] -> out[B, 3]
def pair(x, width):
    linear(width)
    relu()
for width in [5, 6]:
    pair(width)
h = linear(
    7,
)
linear(h + h)
"""


def test_no_record_can_change():
    plan = opspec.resolve(TEXT)
    graph, node = plan.graph, plan.nodes[-1]
    records = {
        plan: "dtype",
        graph: "calls",
        node: "path",
        node.instance: "outputs",
        node.span: "line",
    }
    for record, name in [*records.items(), (node.call, "inputs"), (node.call.module, "name")]:
        with pytest.raises(AttributeError):
            setattr(record, name, getattr(record, name))
    for table in (graph.inputs, graph.types, graph.names, plan.weights, node.instance.values):
        assert isinstance(table, MappingProxyType)


def test_a_plan_keeps_no_solver():
    def alive():
        gc.collect()
        return sum(type(each) in (Solver, Draft) for each in gc.get_objects())

    before = alive()
    plan = opspec.resolve(opspec.zoo("dcgan_generator"))
    assert alive() == before
    assert plan.explain()[0].value == 512 * 4 * 4


def test_spans_have_a_file_a_start_and_an_end(tmp_path):
    path = tmp_path / "net.opnet"
    path.write_text(TEXT, encoding="utf-8")
    spans = {node.path: node.span for node in opspec.resolve(path).walk()}
    assert {span.file for span in spans.values()} == {str(path)}
    assert {name: (span.start, span.end) for name, span in spans.items()} == {
        "n0": ((6, 5), (6, 16)),
        "n0.n0": ((3, 5), (3, 18)),
        "n0.n1": ((4, 5), (4, 11)),
        "n1": ((6, 5), (6, 16)),
        "n1.n0": ((3, 5), (3, 18)),
        "n1.n1": ((4, 5), (4, 11)),
        "n2": ((7, 5), (9, 2)),
        "n3": ((10, 8), (10, 13)),
        "n4": ((10, 1), (10, 14)),
    }


def test_a_part_lies_in_its_spec():
    (part, *_) = opspec.resolve("x[B, 4, 8] -> out\ntransformer_block(2)").nodes[0].children
    assert part.span.file.endswith(".toml")
    assert part.op in part.span.text


def test_calls_know_their_loops():
    first, second, after, *_ = opspec.resolve(TEXT).graph.calls
    assert [(each.loop.line, each.number) for each in first.loops + second.loops] == [
        (5, 0),
        (5, 1),
    ]
    assert after.loops == ()


def test_a_module_may_be_called_twice():
    graph = opspec.resolve("x[B, 4] -> out\nlinear(4)").graph
    (call,) = graph.calls
    again = call._replace(inputs=call.outputs, outputs=(2,))
    types = {**graph.types, 2: graph.types[call.outputs[0]]}
    twice = Graph.of(graph.inputs, {"out": 2}, [call, again], types, {})
    assert list(twice.modules) == ["n0"]
    assert list(twice.weights) == ["n0.weight", "n0.bias"]
    assert sum(instance.macs for instance in twice.instances()) == 2 * call.callee.macs
