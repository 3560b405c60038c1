"""Makes a fast copy of a model for inference, with no compiler."""

from opspec.backend.freeze.freezing import freeze

__all__ = ["freeze"]
