"""What a test that passes has not shown."""

from __future__ import annotations

from attrs import define, field


@define
class Remarks:
    """`skipped` is what could not be checked here, and `notes` what the spec gives no means to."""

    skipped: set[str] = field(factory=set, kw_only=True)
    notes: set[str] = field(factory=set, kw_only=True)
