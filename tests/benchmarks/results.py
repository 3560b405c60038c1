"""The lines of the benchmark's table. Each is printed as soon as it is measured."""

from timing import show_time

COLUMNS = ("Work", "opspec", "Peer", "Peer's figure", "Peer / opspec", "Target", "Met")
HEAD = f"| {' | '.join(COLUMNS)} |\n" + "| --- " * len(COLUMNS) + "|"
TIMES = "\N{MULTIPLICATION SIGN}"


def show_memory(size):
    return f"{size / 2**20:,.0f} MiB" if size >= 2**20 else f"{size:,.0f} B"


def line(work, ours, peer="", theirs="", ratio="", target="", met=None):
    verdict = "" if met is None else "yes" if met else "**no**"
    print(f"| {' | '.join([work, ours, peer, theirs, ratio, target, verdict])} |", flush=True)


def ahead(work, ours, peer, theirs, least=None, show=show_time):
    """The peer should take at least `least` times as much."""
    ratio = theirs / ours
    goal = (f"{least:.3g}{TIMES}", ratio >= least) if least else ()
    line(work, show(ours), peer, show(theirs), f"{ratio:.2f}{TIMES}", *goal)


def within(work, ours, peer, theirs, most, show=show_time):
    """opspec should take at most `most` times as much as the peer."""
    ahead(work, ours, peer, theirs, 1 / most, show)


def under(work, ours, limit, show=show_time):
    line(work, show(ours), target=f"under {show(limit)}", met=ours < limit)
