import re

import pytest

import opspec
from opspec import cli
from opspec.site.op_page import OpPage

USUAL = '<span class="opspec-usual"><= 2147483647</span>'
# In this order, each to the character.
PATCH_EMBED = [
    "# patch_embed\n",
    "\n```{ .python .opspec-call }\npatch_embed(dim=?, patch_size, *, in_channels=?",
    "\nCategory: vision · Identity: patch_embed@1\n",
    """
## Shape

`x[B, C, H, W] -> out[B, N, D]`

Relation: `N == (H / patch_size) * (W / patch_size); patch_size must divide H and W; D == dim`

| Port | Direction | Pattern | dtype |
| --- | --- | --- | --- |
| `x` | input | `x[B, C, H, W]` | compute |
| `out` | output | `out[B, N, D]` | compute |
""",
    f"""
## Arguments

| Name | Type | Default | Constraints | Description |
| --- | --- | --- | --- | --- |
| `dim` (positional) | int | inferred | **>= 1**; {USUAL}; binds `D` |""",
    f"\n| `patch_size` (positional) | int | required | **>= 1**; {USUAL} |",
    f"\n| `in_channels` | int | inferred | **>= 1**; {USUAL}; binds `C` |",
    "\n## Description\n",
    "\n## Examples\n\n### Example 1\n",
    """
```{ .python .opspec-network }
x[B, 3, 16, 16] -> out[B, 16, 32]
patch_embed(32, 4)
```

Input `['B', 3, 16, 16]` → output `['B', 16, 32]`

```text
Network: [B, 3, 16, 16] -> [B, 16, 32]  dtype=float32
index  name  operation    input shapes      output shapes
0      n0    patch_embed  x=[B, 3, 16, 16]  out=[B, 16, 32]
```

Parameters: 1,568

### Example 2
""",
    """
```{ .python .opspec-network }
x[B, 3, 16, 16] -> out[B, 4, 8]
patch_embed(16, 8)
linear()
```

Input `['B', 3, 16, 16]` → output `['B', 4, 8]`

```text
Network: [B, 3, 16, 16] -> [B, 4, 8]  dtype=float32
index  name  operation    input shapes      output shapes
0      n0    patch_embed  x=[B, 3, 16, 16]  out=[B, 4, 16]
1      n1    linear       x=[B, 4, 16]      out=[B, 4, 8]
```

Parameters: 3,224

### Example 3
""",
    """
```{ .python .opspec-network }
x[B, 3, 8, 8] -> out[B, 16, 64]
patch_embed(patch_size=2)
relu()
```

Input `['B', 3, 8, 8]` → output `['B', 16, 64]`

```text
Network: [B, 3, 8, 8] -> [B, 16, 64]  dtype=float32
index  name  operation    input shapes    output shapes
0      n0    patch_embed  x=[B, 3, 8, 8]  out=[B, 16, 64]
1      n1    relu         x=[B, 16, 64]   out=[B, 16, 64]
```

Parameters: 832
""",
    "error[E_CONSTRAINT]: patch_embed: patch_size (5) must divide H (16)",
    "| `proj.weight` | `[D, C, patch_size, patch_size]` |",
    "Multiply-adds: `B * N * D * C * patch_size ** 2`",
    "[`pos_embed`](pos_embed.md)",
    'forward = "proj(x).flatten(2).transpose(1, 2)"',
]

RICH = """
version = 3
category = "my things"
summary = "Has one of everything."
shape = "x[B, D], gate?[B, D] -> out[B, E]"
relations = [
    "E == D / parts",
    { require = "D >= least", when = "wide" },
    { require = "D <= 64", stricter = true },
    { require = "D % 2 == 0", when = "wide" },
    "E == D / parts",
]
torch.forward = "x[:, :E]"

[args]
parts = { type = "int", min = 1, default = 1, aliases = ["n"] }
wide = { type = "bool", default = false }
mode = { type = "str", choices = ["a", "b"], default = "a" }
rate = { type = "float", above = 0, below = 1, default = 0.5 }
step = { type = "int", default_from = "parts", unset = 0 }

[ports]
gate = "Scales the input."

[presets]
halves = { parts = 2, mode = "b" }

[let]
least = "factor * parts"
factor = "4"
only_for_code = "2 * D"

[unsupported]
onnx = "It has no such operator."
"""


def test_patch_embed_has_the_reference_layout(page):
    rest = page("patch_embed")
    assert rest.startswith(PATCH_EMBED[0])
    for part in PATCH_EMBED:
        assert part in rest
        rest = rest.partition(part)[2]


@pytest.mark.parametrize(
    "line",
    [
        "Category: my things · Identity: rich@3",
        "Relation: `E == D / parts; parts must divide D`",
        "- `gate` (optional): Scales the input.",
        "| `wide` | `D >= least; D % 2 == 0` |",
        "| always | `D <= 64` (stricter than torch) |",
        "| `least` | `factor * parts` |",
        "| `factor` | `4` |",
        f"| `parts` | int | `1` | **>= 1**; {USUAL}; also called `n` |  |",
        '| `mode` | str | `"a"` | one of `"a"`, `"b"` |  |',
        "| `rate` | float | `0.5` | **> 0**; **< 1** |  |",
        f"| `step` | int | from `parts` | {USUAL}; `0` means the default |  |",
        '| `policy="halves"` | `parts=2, mode="b"` |',
        "- `onnx`: It has no such operator.",
        "Multiply-adds: unknown",
        "The spec declares no weights, so they are read from the built module.",
    ],
)
def test_a_page_states_all_that_the_spec_does(page, line):
    assert line in page("rich", RICH).splitlines()


def test_a_formula_that_the_page_never_mentions_is_left_to_the_source(page):
    assert "only_for_code" not in page("rich", RICH).partition("## Source")[0]


def test_no_op_states_a_relation_or_a_condition_twice():
    registry = opspec.Registry()
    for name in registry:
        op = OpPage(name, registry)
        always = op.relation.split("; ")
        stated = [(rule.when, text) for rule in op.rules for text in rule.text.split("; ")]
        assert len(set(stated)) == len(stated), name
        assert [text for _, text in stated if text in always] == [], name
        assert len({(rule.when, rule.stricter) for rule in op.rules}) == len(op.rules), name


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("conv", (1, "x[B, C, S1, S2] -> out[B, K, R1, R2]")),
        ("adaptive_norm", (1, "x[B, C, S1, S2], params[B, P] -> out[B, C, S1, S2]")),
        ("attention", (1, "x[B, T, D] -> out[B, T, D]")),
        ("patch_embed", None),
    ],
)
def test_a_shape_that_is_hard_to_read_is_also_spelled_out(name, shape):
    assert OpPage(name, opspec.Registry()).plain_shape == shape


def test_the_terminal_shows_an_example_whole(capsys):
    assert cli.main(["ops", "conv"]) == 0
    assert '  x[B, 3, ?, ?] -> out[B, 4, 5, 7]\n  conv(policy="down2")\n' in capsys.readouterr().out


def test_the_terminal_knows_a_category_by_any_spelling(ops, capsys):
    spec = ops / "mirror.toml"
    spec.write_text(spec.read_text().replace('"shape"', '"Sequence"'))
    assert cli.main(["ops", "--specs", str(ops), "--category", "SEQUENCE"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if not line.startswith(" ")] == ["sequence"]
    assert {"mirror", "attention"} <= {line.split()[0] for line in lines}


def test_the_source_has_the_helper_files(page, ops):
    (ops / "turning.py").write_text("def turn(x):\n    return x.flip(1)\n")
    spec = (ops / "mirror.toml").read_text()
    spec = spec.replace(
        "torch.forward", 'torch.helpers = "from .turning import turn"\ntorch.forward'
    )
    source = page("mirror", spec).partition("## Source")[2]
    assert "turning.py, from which it imports" in source
    assert "python\ndef turn(x):" in source


def test_figures_are_computed_and_not_copied_from_the_spec(page, ops):
    spec = (ops / "mirror.toml").read_text().replace("mirror()", "mirror(); linear(3)")
    assert "\nParameters: 33\n" in page("mirror", spec + "parameters = 999\n")


def test_a_composite_shows_its_parts_and_their_weights(page):
    text = page(
        "twice",
        """
        version = 1
        category = "core"
        summary = "A residual layer."
        shape = "x[B, D] -> out[B, D]"
        body = "out = x + linear(D, name='inner')"
        examples = [{ shape = "x[B, 6] -> out", network = "twice()" }]
        """,
    )
    assert "[`linear`](linear.md)" in text
    assert "| `inner.weight` | `[6, 6]` |" in text
    assert "](diagrams/twice-1.svg)" in text


@pytest.mark.parametrize(
    ("network", "drawn"), [("relu(); mirror()", False), ("h = x + relu(); mirror(h)", True)]
)
def test_only_a_branching_example_is_drawn(page, ops, network, drawn):
    spec = (ops / "mirror.toml").read_text().replace("mirror()", network)
    assert (".svg)" in page("mirror", spec)) is drawn


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('-> out"', '-> out[B, 9]"', "should give a plan, but gives E_CONSTRAINT"),
        ("network =", 'error = "E_NAME"\nnetwork =', "should give E_NAME, but gives no error"),
    ],
)
def test_a_wrong_example_is_reported_at_its_line(page, ops, old, new, message):
    spec = (ops / "mirror.toml").read_text().replace(old, new)
    with pytest.raises(opspec.Error, match=re.escape(message)) as raised:
        page("mirror", spec)
    assert raised.value.code == "E_SPEC"
    assert raised.value.diagnostics[0].span.text == "[[examples]]"
