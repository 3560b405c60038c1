"""Where the shipped specs and templates are: inside the wheel, or at the root of a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]
OPS = ROOT / "specs" / "ops"
NETWORKS = ROOT / "specs" / "networks"
KEYMAPS = ROOT / "specs" / "keymaps"
FAMILIES = KEYMAPS / "families"
TEMPLATES = ROOT / "templates"
FIRST_RELEASE = ROOT / "specs" / "first_release.toml"
