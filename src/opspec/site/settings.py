"""What a site is generated from."""

from __future__ import annotations

from pathlib import Path

from attrs import frozen

from opspec.base import resources
from opspec.site.reference import Memory, Reference, reference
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

    def sources(self) -> list[Path]:
        """The folders that the pages are made from."""
        packages = [folder for folder, _ in installed_packages().folders]
        own = [*self.specs, *project_folders(self.root, missing_ok=True), *self.templates]
        return [resources.OPS, resources.NETWORKS, resources.TEMPLATES, *packages, *own]

    def generate(self, memory: Memory, edited_only: bool = False) -> Reference:
        cache = self.root / CURVE_CACHE if self.plots else None
        return reference(self.registry(), Templates(self.templates), cache, memory, edited_only)
