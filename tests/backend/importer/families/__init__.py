"""Small random models of many families, each with an example and the sizes to leave open."""

from . import libraries, recent, tasks, written
from .cases import FAMILIES

__all__ = ["FAMILIES", "libraries", "recent", "tasks", "written"]
