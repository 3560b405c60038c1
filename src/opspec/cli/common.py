"""Options that several commands share."""

from __future__ import annotations

import argparse

from opspec.spec.registry import Registry


def registry_from(args: argparse.Namespace) -> Registry:
    return Registry(*args.specs)
