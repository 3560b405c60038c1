import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opspec
from opspec.api import plan_from_json, zoo_names
from opspec.plan.storage import FORMAT, MAX_JSON_BYTES

NETWORK = "x[B, T, 8] -> out\nwidth = 4\nlinear(width)\nfeed_forward(6)"
DOUBLE = """
version = {version}
category = "mine"
summary = "Twice its input."
shape = "x[...] -> out[...]"
torch.forward = "2 * x"
"""


def stored(**changes):
    return json.dumps(json.loads(opspec.resolve(NETWORK).to_json()) | changes)


def refusal(text, **options):
    with pytest.raises(opspec.Error) as caught:
        plan_from_json(text, **options)
    return caught.value


@pytest.mark.parametrize("name", zoo_names())
def test_a_zoo_network_comes_back_the_same_and_names_no_path(name):
    plan = opspec.resolve(opspec.zoo(name))
    text = plan.to_json()
    back = plan_from_json(text)
    assert (str(back), back.weights, back.to_json()) == (str(plan), plan.weights, text)
    assert opspec.zoo(name).parent.name + "/" not in text


def test_overrides_come_back():
    options = {"input_shape": ("N", "T", 5), "dtype": "bfloat16", "constants": {"width": 7}}
    back = plan_from_json(opspec.resolve(NETWORK, **options).at(T=3).to_json())
    assert (back.dtype, back.sizes) == ("bfloat16", ("N",))
    assert (back.input_shapes, back.output_shapes) == ({"x": ("N", 3, 5)}, {"out": ("N", 3, 7)})


def test_constants_keep_their_types():
    text = "x[B, 2] -> out\nsizes = [1]\ntop = 1.0\nfor n in sizes:\n  linear(n)\nclamp(0, top)"
    constants = {"sizes": (3, 5), "top": 2.0}
    back = plan_from_json(opspec.resolve(text, constants=constants).to_json())
    assert repr(back.request.constants) == repr(constants)


def test_the_parts_of_composites_are_listed():
    ops = json.loads(stored())["ops"]
    assert {"linear", "feed_forward", "gelu"} <= ops.keys()
    assert ops["gelu"] == opspec.Registry()["gelu"].spec.version


def test_a_users_op_must_be_there_in_the_same_version(registry_of, tmp_path):
    registry = registry_of(double=DOUBLE.format(version=1))
    text = opspec.resolve("x[B, 2] -> out\ndouble()", registry=registry).to_json()
    assert tmp_path.name not in text
    assert plan_from_json(text, registry=registry).nodes[0].op == "double"
    missing = refusal(text)
    assert missing.code == "E_NAME" and "double@1" in str(missing) and "--specs" in str(missing)
    changed = refusal(text, registry=registry_of(double=DOUBLE.format(version=2)))
    assert (
        changed.code == "E_SPEC" and "`double@1`" in str(changed) and "`double@2`" in str(changed)
    )
    assert "[[upgrades]]" in str(changed)


def test_a_newer_format_asks_for_an_upgrade_whatever_else_changed():
    assert "upgrade" in str(refusal(json.dumps({"format": FORMAT + 1, "graph": []})))


def test_an_op_cannot_be_named_by_its_path(registry_of, tmp_path):
    folder = registry_of(double=DOUBLE.format(version=1)).folders[0]
    assert refusal(stored(ops={f"{folder}/double": 1})).code == "E_NAME"
    assert "`specs` is not a known key" in str(refusal(stored(specs=[str(folder)])))


def test_stored_text_is_not_run(tmp_path):
    call = f"open({str(tmp_path / 'ran')!r}, 'w')"
    refusal(stored(network=call))
    refusal(stored(shape=f"x[B, {call}] -> out"))
    refusal(stored(constants={"width": call}))
    assert not (tmp_path / "ran").exists()


BAD = {
    "empty": (lambda: "", "E_SYNTAX", "not JSON"),
    "cut short": (lambda: stored()[:-9], "E_SYNTAX", "not JSON"),
    "a list": (lambda: "[]", "E_SYNTAX", "not a JSON object"),
    "no keys": (lambda: "{}", "E_SYNTAX", "`format` is missing"),
    "bytes": (lambda: b"{}", "E_ARGUMENT", "not bytes"),
    "format 0": (lambda: stored(format=0), "E_SYNTAX", "no format 0"),
    "format true": (lambda: stored(format=True), "E_SYNTAX", "whole number"),
    "no arrow": (lambda: stored(shape="x[B]"), "E_SYNTAX", "`shape`"),
    "dtype": (lambda: stored(dtype="int3"), "E_DTYPE", "int3"),
    "unlisted op": (lambda: stored(ops={}), "E_SYNTAX", "version of"),
    "size 0": (lambda: stored(sizes={"T": 0}), "E_ARGUMENT", "from 1 up"),
    "unknown size": (lambda: stored(sizes={"Q": 1}), "E_NAME", "`Q`"),
    "huge size": (lambda: stored(sizes={"T": 10**400}), "E_LIMIT", "size"),
    "long number": (lambda: "9" * 10**5, "E_SYNTAX", "not JSON"),
    "too long": (lambda: " " * (MAX_JSON_BYTES + 1), "E_LIMIT", "8 MiB"),
    "too deep": (lambda: "[" * 10**5, "E_LIMIT", "nested"),
    "many items": (lambda: stored(constants={"width": [[0] * 999] * 999}), "E_LIMIT", "items"),
    "endless": (lambda: stored(network="for _ in range(10**12): relu()"), "E_LIMIT", "range"),
}


@pytest.mark.parametrize(("make", "code", "words"), BAD.values(), ids=BAD)
def test_bad_input_is_refused_briefly(make, code, words):
    problem = refusal(make())
    assert problem.code == code and words in str(problem) and len(str(problem)) < 1000


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
KEYS = st.sampled_from(["T", "B", "width", "linear", "", "_spectral"])
VALUES = st.recursive(SCALARS, lambda v: st.lists(v) | st.dictionaries(KEYS, v), max_leaves=4)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.data())
def test_a_changed_file_gives_a_plan_or_an_error(data):
    text = stored()
    if data.draw(st.booleans()):
        text = stored(**{data.draw(st.sampled_from(list(json.loads(text)))): data.draw(VALUES)})
    else:
        at = data.draw(st.integers(0, len(text)))
        text = text[:at] + data.draw(st.text('[]{}",:?*-0T ', max_size=3)) + text[at + 1 :]
    try:
        assert math.isfinite(plan_from_json(text).parameters)
    except opspec.Error as problem:
        assert problem.diagnostics[0].message


@pytest.mark.parametrize(
    ("name", "reader"), [("m.safetensors", "load"), ("p.json", "plan_from_json")]
)
def test_a_stored_file_given_as_a_network_leads_to_its_reader(name, reader, tmp_path, refused):
    assert "pass it as a Path" in str(refused(name))
    assert f"`opspec.{reader}`" in str(refused(tmp_path / name))
