"""What a zoo network's page shows."""

from __future__ import annotations

from attrs import frozen

from opspec import api
from opspec.plan.plan import Plan
from opspec.report.summary import Summary


@frozen(eq=False)
class NetworkPage:
    """`about` is the comment on the file's first line; `ops` includes composites' parts."""

    name: str
    about: str
    source: str
    plan: Plan
    summary: Summary
    ops: tuple[str, ...]

    @property
    def plans(self) -> list[Plan]:
        return [self.plan]


def network_page(name: str) -> NetworkPage:
    plan = api.resolve(api.zoo(name))
    source = plan.source
    first = source.partition("\n")[0]
    about = first.lstrip("# ") if first.startswith("#") else ""
    ops = {node.op for node in plan.walk() if node.instance}
    return NetworkPage(
        name, about, source, plan, plan.summary(depth=2, fold=True), tuple(sorted(ops))
    )
