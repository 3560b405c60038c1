"""What a site is generated from."""

from __future__ import annotations

from pathlib import Path

from attrs import frozen

from opspec.site.reference import Reference, reference
from opspec.site.render import Templates
from opspec.spec.folders import installed_packages, project_folders
from opspec.spec.registry import Registry

CURVE_CACHE = Path(".cache", "opspec", "curves.json")


@frozen
class Settings:
    """`root` is the folder of mkdocs.yml; the other folders are as the user named them."""

    root: Path
    specs: tuple[Path, ...] = ()
    templates: tuple[Path, ...] = ()
    plots: bool = True

    def plus(self, specs: list[str], templates: list[str], plots: bool) -> Settings:
        """These settings with the plugin's options, whose paths are relative to `root`."""
        return Settings(
            self.root,
            (*self.specs, *(self.root / folder for folder in specs)),
            (*self.templates, *(self.root / folder for folder in templates)),
            self.plots and plots,
        )

    def registry(self) -> Registry:
        return Registry(*self.specs, *project_folders(self.root))

    def spec_folders(self) -> list[Path]:
        return [*self.registry().folders, *(folder for folder, _ in installed_packages().folders)]

    def generate(self) -> Reference:
        cache = self.root / CURVE_CACHE if self.plots else None
        return reference(self.registry(), Templates(self.templates), cache)
