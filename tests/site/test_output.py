import json
from pathlib import Path

import pytest

import opspec
from opspec.site.output import MANIFEST, write_files


def contents(folder):
    paths = [p for p in folder.rglob("*") if p.is_file() and p.name != MANIFEST]
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


def test_only_its_own_unchanged_files_are_removed(tmp_path):
    write_files(tmp_path, {"a/old.md": "1", "edited.md": "2", "kept.md": "3"})
    (tmp_path / "edited.md").write_text("mine")
    (tmp_path / "notes.md").write_text("1")
    write_files(tmp_path, {"kept.md": "4"})
    assert contents(tmp_path) == {"edited.md": "mine", "notes.md": "1", "kept.md": "4"}
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("name", ["page.md", "new.md"])
def test_a_file_that_the_user_wrote_or_edited_is_not_replaced(tmp_path, name):
    write_files(tmp_path, {"page.md": "1"})
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(opspec.Error, match=name):
        write_files(tmp_path, {"page.md": "2", "new.md": "3"})
    assert contents(tmp_path) == before


def test_an_unchanged_file_is_not_written_again(tmp_path):
    write_files(tmp_path, {"page.md": "1"})
    stamp = (tmp_path / "page.md").stat().st_mtime_ns
    write_files(tmp_path, {"page.md": "1", "other.md": "2"})
    assert (tmp_path / "page.md").stat().st_mtime_ns == stamp


@pytest.mark.parametrize("listed", ["{", "[1]", "null", json.dumps({"../mine.md": "unfinished"})])
def test_a_damaged_list_removes_nothing(tmp_path, listed):
    (tmp_path / "mine.md").write_text("mine")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / MANIFEST).write_text(listed)
    write_files(tmp_path / "out", {"page.md": "1"})
    assert contents(tmp_path) == {"mine.md": "mine", "out/page.md": "1"}


def test_a_run_that_was_cut_short_is_finished_by_the_next(tmp_path, monkeypatch):
    def half(path, data):
        path.write_text("hal")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "write_bytes", half)
        write_files(tmp_path, {"page.md": "half"})
    write_files(tmp_path, {"page.md": "whole"})
    assert contents(tmp_path) == {"page.md": "whole"}
