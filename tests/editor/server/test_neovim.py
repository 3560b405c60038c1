"""A real editor, with the settings that the manual gives and no others."""

import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pynvim
import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("nvim"), reason="needs Neovim on PATH"),
]
MANUAL = Path(__file__).parents[3] / "docs" / "editors.md"
HINTS = """vim.tbl_map(
    function(each) return each.inlay_hint.label end, vim.lsp.inlay_hint.get({ bufnr = 0 }))"""
FLOATING = """vim.iter(vim.api.nvim_list_wins())
    :filter(function(window) return vim.api.nvim_win_get_config(window).relative ~= "" end)
    :map(function(window) return vim.fn.getbufline(vim.fn.winbufnr(window), 1, "$") end)
    :flatten():join("\\n")"""
MISTAKES = "vim.tbl_map(function(each) return each.message end, vim.diagnostic.get(0))"
DEFINITION = "<Cmd>lua vim.lsp.buf.definition()<CR>"  # CTRL-] would give up after a second


class Editor:
    def __init__(self, nvim, folder):
        self.nvim, self.folder = nvim, folder

    def open(self, name, text):
        (self.folder / name).write_bytes(text.encode())
        self.nvim.command(f"edit {name}")
        self.wait("#vim.lsp.get_clients({ bufnr = 0 })", 1)

    def wait(self, expression, wanted):
        """Until a Lua expression has this value, or holds this text."""
        code = f"""
            local wanted, value = ..., nil
            local is_met = vim.wait(60000, function()
                value = {expression}
                if type(wanted) ~= "string" then return vim.deep_equal(value, wanted) end
                return vim.inspect(value):find(wanted, 1, true) ~= nil
            end, 10)
            return {{ is_met, value }}"""
        is_met, *value = self.nvim.exec_lua(code, wanted)
        assert is_met, (value, self.nvim.command_output("messages"))

    def keys(self, keys):
        self.nvim.input(keys)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder, home = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("home")
    (folder / "ops").mkdir()
    (folder / "pyproject.toml").write_text('[tool.opspec]\nspecs = ["ops"]\n')
    (settings,) = re.findall(r"```lua\n(.*?)```", MANUAL.read_text("utf-8"), re.S)
    (home / "init.lua").write_text(settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        for kind in ("CONFIG", "DATA", "STATE", "CACHE"):
            patch.setenv(f"XDG_{kind}_HOME", str(home))
        patch.chdir(folder)
        command = ["nvim", "--embed", "--headless", "-n", "-u", str(home / "init.lua")]
        nvim = pynvim.attach("child", argv=command)
    yield Editor(nvim, folder)
    with suppress(EOFError):  # it leaves without an answer
        nvim.quit()
    nvim.close()
    assert "[ERROR]" not in "".join(log.read_text() for log in home.rglob("lsp.log"))


@pytest.fixture
def editor(session):
    yield session
    session.keys("<Esc><Esc>")
    session.nvim.command("fclose! | %bwipeout!")


def test_hints_follow_typing_and_survive_an_unfinished_line(editor):
    editor.open("hints.opnet", "x[B, 12] -> out[B, 3]\nlinear(6)\nlinear()\n")
    editor.wait(HINTS, ["[B, 6]", "out_features=3", "[B, 3]"])
    editor.wait("{ vim.bo.syntax, vim.bo.commentstring }", ["python", "# %s"])
    editor.keys("jolinear(5")
    editor.wait(MISTAKES, "never closed")
    editor.wait("vim.lsp.inlay_hint.get({ bufnr = 0 })[3]", "without the unfinished line")
    editor.keys(")<Esc>")
    editor.wait(HINTS, ["[B, 6]", "[B, 5]", "out_features=3", "[B, 3]"])
    editor.wait(MISTAKES, [])


def test_a_quick_fix_mends_a_windows_file_with_wide_characters(editor):
    text = 'x[B, 12] -> out[B, 4, 5]\r\na = "😀é"; linear(18)\r\nreshape(4)\r\n'
    editor.open("fix.opnet", text)
    editor.wait(MISTAKES, "would work")
    editor.nvim.exec_lua("vim.ui.select = function(items, _, choose) choose(items[1]) end")
    editor.keys("Ggra")
    editor.wait(MISTAKES, [])
    editor.nvim.command("write")
    assert (editor.folder / "fix.opnet").read_bytes() == text.replace("18", "20").encode()


def test_a_hover_shows_the_cost_and_the_page(editor):
    editor.open("hover.opnet", "x[B, 5] -> out[B, 3]\nlinear()\n")
    editor.keys("jK")
    editor.wait(FLOATING, "Parameters: 18. Multiply-adds: 15")
    editor.wait(FLOATING, "Multiply the last axis by a learned matrix")


def test_a_call_is_completed_and_its_signature_shown(editor):
    editor.open("typed.opnet", "x[B, 3, 8, 8] -> out\n")
    editor.keys("oglobal_avg<C-x><C-o>")
    editor.wait("vim.api.nvim_get_current_line()", "global_avg_pool")
    editor.keys("()<CR>linear(4, bias=<C-s>")
    editor.wait(FLOATING, "Add a learned offset.")


def test_definitions_lead_to_an_import_and_on_to_a_spec(editor):
    (editor.folder / "parts.opnet").write_text("\ndef head(x):\n    linear(2)\n")
    editor.open("main.opnet", "x[B, 5] -> out\nfrom parts import head\nhead()\n")
    editor.keys(f"G{DEFINITION}")
    editor.wait("{ vim.fn.expand('%:t'), vim.fn.line('.') }", ["parts.opnet", 2])
    editor.wait("vim.bo.tagfunc", "lsp")
    editor.keys(f"j^{DEFINITION}")
    editor.wait("vim.fn.expand('%:t')", "linear.toml")


def test_an_unsaved_spec_changes_the_network_beside_it(editor, spec):
    editor.open("ops/widen.toml", spec)
    editor.wait(HINTS, ["[B, 8]"])
    editor.nvim.command("split")
    editor.open("wide.opnet", "x[B, 5] -> out\nwiden()\n")
    editor.wait(HINTS, ["[B, 10]"])
    editor.nvim.command("wincmd w | %s/default = 2/default = 3/")
    editor.wait(MISTAKES, "12")
    editor.nvim.command("wincmd w")
    editor.wait(HINTS, ["[B, 15]"])
