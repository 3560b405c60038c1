"""A guess is tried wherever its word is: in an import, in a spec's body, or apart from any text."""

from pathlib import Path

import pytest

import opspec

MAIN = "x[B, 3, 8, 8] -> out\nfrom parts import f\n"
SPEC = 'version = 1\ncategory = "mine"\nsummary = "Mine."\nshape = "x[B, D] -> out[B, D]"\n'
BLOCK = '\nargs.f = { type = "block", default = "relu" }'


def apply(diagnostic):
    ((edit,),) = [fix.edits for fix in diagnostic.fixes]
    path, span = Path(edit.span.file), edit.span
    lines = path.read_text().split("\n")
    line = lines[span.line - 1]
    lines[span.line - 1] = line[: span.column - 1] + edit.replacement + line[span.end[1] - 1 :]
    path.write_text("\n".join(lines))


def imported(folder, body, call):
    (folder / "parts.opnet").write_text(f"def f(x, p=0):\n    {body}\n")
    (folder / "main.opnet").write_text(MAIN + call)
    return folder / "main.opnet"


@pytest.mark.parametrize(
    ("body", "call"),
    [
        ("rellu()", "f()"),
        ("conv(8, 3, strid=2)", "f()"),
        ("conv(8, 3, padding=same)", "f()"),
        ("conv(8, 3, padding=p)", 'f("smae")'),
        ("conv(8, 3, padding=p)", 'mode = "smae"\nf(mode)'),
        ("residual(gleu)", "f()"),
    ],
)
def test_a_spelling_around_an_import_is_mended(tmp_path, body, call):
    main = imported(tmp_path, body, call)
    (diagnostic,) = opspec.analyze(main).diagnostics
    apply(diagnostic)
    opspec.resolve(main)


def test_a_mistake_that_it_reveals_in_the_importer_does_not_hide_it(tmp_path):
    main = imported(tmp_path, "flaten()", "f()\nconv(8, 3)")
    assert opspec.analyze(main).diagnostics[0].helps == ("did you mean `flatten`?",)


@pytest.mark.parametrize("body", ["liner(0)", "conv(8, 3, strid=-2)", "rnage()"])
def test_a_spelling_that_would_fail_in_an_import_is_not_offered(tmp_path, body):
    (diagnostic,) = opspec.analyze(imported(tmp_path, body, "f()")).diagnostics
    assert diagnostic.helps and "did you mean" not in str(diagnostic.helps)


@pytest.mark.parametrize("more", ["", BLOCK])
@pytest.mark.parametrize("body", ['"rellu()"', '"""\ntanh()\nrellu()\n"""', '"tanh()\\nrellu()"'])
def test_a_spelling_in_a_body_is_mended(registry_of, body, more):
    registry = registry_of(mine=f"{SPEC}body = {body}{more}")
    (diagnostic,) = opspec.analyze("x[B, 4] -> out\nmine()", registry=registry).diagnostics
    apply(diagnostic)
    opspec.resolve("x[B, 4] -> out\nmine()", registry=registry_of())


@pytest.mark.parametrize("more", ["", BLOCK])
def test_a_spelling_that_would_fail_in_a_body_is_not_offered(registry_of, more):
    registry = registry_of(mine=f'{SPEC}body = "liner(0)"{more}')
    (diagnostic,) = opspec.analyze("x[B, 4] -> out\nmine()", registry=registry).diagnostics
    assert diagnostic.helps and "did you mean" not in str(diagnostic.helps)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"constants": {"widht": 8}}, "width"),
        ({"constants": {"widht": -8}}, None),
        ({"constants": {"widht": "wide"}}, None),
        ({"constants": {"kernls[1]": 5}}, "kernels"),
        ({"constants": {"kernls[2]": 5}}, None),
        ({"constants": {"mode": "smae"}}, "same"),
        ({"constants": {"act": "gellu"}}, "gelu"),
        ({"shape": "x[B, 3, 8, 8]:flot32"}, "float32"),
        ({"shape": "x[B, 3, 8, 8]:int46"}, None),
    ],
)
def test_a_word_that_is_given_apart_is_tried(given, meant):
    text = (
        'x[B, 3, 8, 8] -> out\nwidth = 4\nkernels = [3, 3]\nmode = "same"\nact = relu\n'
        "conv(width, kernels, padding=mode)\nact()"
    )
    (diagnostic,) = opspec.analyze(text, **given).diagnostics
    guesses = [line for line in diagnostic.helps if "did you mean" in line]
    assert (guesses, diagnostic.fixes) == ([f"did you mean `{meant}`?"] if meant else [], ())
