"""Runs every code block of the README, the manual and the error pages, each in an empty folder.

    pycon                  a doctest session
    python                 run
    console                each `$` command is run and its output compared; `...` elides
    any, title="a/b.ext"   written to that file; a network must resolve, and a spec load
    toml                   must parse
    sh, text, json, ...    only shown

A comment on the line before a block changes that: `<!-- fails -->` (the file must not resolve or
load; a command must exit with a status other than 0), `<!-- slow -->` or `<!-- download -->` (the
block runs only under that pytest marker). `<!-- page: slow -->` marks a whole page.
"""

import contextlib
import doctest
import io
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from sybil import Region, Sybil
from sybil.evaluators.doctest import NUMBER, DocTestEvaluator, OutputChecker
from sybil.evaluators.python import PythonEvaluator
from sybil.example import SybilFailure
from sybil.parsers.abstract.doctest import DocTestStringParser
from sybil.parsers.markdown.lexers import RawFencedCodeBlockLexer

import opspec
from opspec import cli

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    *sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("templates/errors/*.md")]),
]
MARKERS = ("slow", "download")
ONLY_SHOWN = ("sh", "text", "json", "csv", "mermaid", "yaml", "jinja", "markdown", "lua")
SPEC_FOLDER = "ops"
FLAGS = doctest.ELLIPSIS

FENCES = RawFencedCodeBlockLexer(
    re.compile(r'(?P<language>[\w-]*)(?:.*?title="(?P<title>[^"]+)")?.*\n')
)
COMMENTS_BEFORE = re.compile(r"(?:<!--[^\n]*-->\s*)+\Z")
# Doctest ends an output at a blank line, and readers should not have to see <BLANKLINE>.
BLANK_IN_OUTPUT = re.compile(r"^\n(?=\n*(?!>>>)[^\n])", re.M)


def registry():
    return opspec.Registry(*[SPEC_FOLDER] * Path(SPEC_FOLDER).is_dir())


def write_file(example, title, fails):
    path = Path(title)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(example.parsed, encoding="utf-8")
    try:
        if path.suffix == ".opnet" and "->" not in example.parsed:  # one to import from
            opspec.resolve(path, shape="x[B, 4] -> out", registry=registry())
        elif path.suffix == ".opnet":
            opspec.resolve(path, registry=registry())
        elif path.suffix == ".toml" and path.parts[0] == SPEC_FOLDER:
            registry().get(path.stem)
        elif path.suffix == ".toml":
            tomllib.loads(example.parsed)
        elif path.suffix == ".py":
            compile(example.parsed, title, "exec")
    except opspec.Error as problem:
        return None if fails else str(problem)
    return f"{title} is marked as failing, but does not fail" if fails else None


def run_command(command):
    """The exit status and output. A plain `opspec` command runs here, to import torch once."""
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    words = list(words)
    if words[0] != "opspec" or any(word[:1] in tuple("|&;<>$") for word in words):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", f"exec 2>&1\n{command}"],
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        return 0 if done.returncode == 141 else done.returncode, done.stdout  # 141: `| head`
    output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            status = cli.main(words[1:])
        except SystemExit as stop:
            status = stop.code
    return status, output.buffer.getvalue().decode()


def run_console(example, fails):
    before, *parts = re.split(r"^\$ ((?:.*\\\n)*.*)\n", example.parsed, flags=re.M)
    if before.strip() or not parts:
        return "a console block starts with `$ `; use ```sh for commands that are not run"
    failed = False
    for command, shown in zip(parts[::2], parts[1::2], strict=True):
        status, printed = run_command(command.replace("\\\n", ""))
        printed = printed.replace(f"{Path.cwd()}{os.sep}", "").rstrip() + "\n"
        shown = shown.rstrip() + "\n"
        checker = OutputChecker()
        if not checker.check_output(shown, printed, FLAGS | doctest.DONT_ACCEPT_BLANKLINE):
            case = doctest.Example(command, shown)
            flags = FLAGS | doctest.DONT_ACCEPT_BLANKLINE
            return f"$ {command}\n{checker.output_difference(case, printed, flags)}"
        if status and not (fails or "error" in shown):
            return f"$ {command}\nexited with {status}; put <!-- fails --> before the block"
        failed = failed or bool(status)
    return "the block is marked as failing, but does not fail" if fails and not failed else None


def run_session(example):
    evaluator = DocTestEvaluator(FLAGS | NUMBER)
    text = BLANK_IN_OUTPUT.sub("<BLANKLINE>\n", example.parsed)
    statements = list(DocTestStringParser(evaluator)(text, example.path))
    if not statements:
        return "a pycon block needs a `>>>` line"
    first_line = example.line
    for statement in statements:
        example.parsed = statement.parsed
        example.line = first_line + 1 + statement.parsed.lineno
        if problem := evaluator(example):
            return f">>> {statement.parsed.source}{problem}"
    return None


def evaluate(example):
    language, title, notes = (example.region.lexemes[key] for key in ("language", "title", "notes"))
    if title:
        return write_file(example, title, "fails" in notes)
    if language == "console":
        return run_console(example, "fails" in notes)
    if language == "pycon":
        return run_session(example)
    if language == "python":
        return PythonEvaluator()(example)
    if language == "toml":
        tomllib.loads(example.parsed)
    elif language not in ONLY_SHOWN:
        return f"a block's language is pycon, python, console, toml or one of {ONLY_SHOWN}"
    return None


def blocks(document):
    for lexed in FENCES(document):
        comments = COMMENTS_BEFORE.search(document.text, max(lexed.start - 200, 0), lexed.start)
        notes = set(re.findall(r"\w+", comments[0])) if comments else set()
        lexemes = lexed.lexemes | {"notes": notes}
        yield Region(lexed.start, lexed.end, lexed.lexemes["source"], evaluate, lexemes=lexemes)


def run_page(path, markers=()):
    """Run the blocks that need no other markers than these, and give how many ran."""
    examples = [
        example
        for example in Sybil([blocks]).parse(path).examples()
        if example.region.lexemes["notes"] & set(MARKERS) <= set(markers)
    ]
    for example in examples:
        example.namespace.setdefault("__name__", "__main__")
        example.evaluate()
    return len(examples)


def runs(path):
    """A page runs without its marked blocks, and once more with them under their markers."""
    text = path.read_text(encoding="utf-8")
    whole = {name for name in MARKERS if re.search(rf"<!-- page:[^\n]*\b{name}\b", text)}
    used = {name for name in MARKERS if re.search(rf"<!--[^\n]*\b{name}\b[^\n]*-->", text)}
    for markers in dict.fromkeys([tuple(sorted(whole)), tuple(sorted(used))]):
        marks = [getattr(pytest.mark, name) for name in markers]
        yield pytest.param(path, markers, marks=marks, id="-".join([path.stem, *markers]))


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setenv("NO_COLOR", "1")


@pytest.mark.parametrize(("path", "markers"), [run for path in PAGES for run in runs(path)])
def test_page(path, markers):
    try:
        run_page(path, markers)
    except SybilFailure as failure:
        message = f"{path.relative_to(ROOT)}:{failure.example.line}\n{failure.result}"
    else:
        return
    pytest.fail(message, pytrace=False)


NETWORK = '```python title="a.opnet"\nx[B, 4] -> out[B, 2]\nlinear({})\n```\n'
TABLE = "```console\n$ opspec check a.opnet\nNetwork: [B, 4] -> [B, {}]  dtype=float32\n...\n```\n"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("```pycon\n>>> 1\n1\n>>> 1 + 1\n3\n```\n", 4),
        ("```pycon\n>>> print('a\\n\\nb')\na\n\nc\n```\n", 2),
        (NETWORK.format(3), 1),
        ("<!-- fails -->\n" + NETWORK.format(2), 2),
        (NETWORK.format(2) + TABLE.format(3), 5),
        ('```toml title="ops/bad.toml"\nversion = 1\n```\n', 1),
        ("```console\n$ false\n```\n", 1),
        ("```bash\nls\n```\n", 1),
    ],
)
def test_a_wrong_block_fails_with_its_line(tmp_path, text, line):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(SybilFailure) as failure:
        run_page(tmp_path / "page.md")
    assert failure.value.example.line == line


def test_marked_blocks_run_only_under_their_marker(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```pycon\n>>> print('a\\n\\nb')\na\n\nb\n```\n<!-- slow -->\n```python\n1\n```\n"
    )
    assert (run_page(page), run_page(page, ["slow"])) == (1, 2)
    assert [run.id for run in runs(page)] == ["page", "page-slow"]
