"""The lines of the benchmark's table. Each is printed as soon as it is measured."""

from timing import show_time

HEAD = "| Work | opspec | Peer | Peer's figure | Ratio | Target | Met |\n" + "| --- " * 7 + "|"
TIMES = "\N{MULTIPLICATION SIGN}"


def show_memory(size):
    return f"{size / 2**20:,.0f} MiB" if size >= 2**20 else f"{size:,.0f} B"


def line(work, ours, peer="", theirs="", ratio="", target="", met=None):
    verdict = "" if met is None else "yes" if met else "**no**"
    print(f"| {' | '.join([work, ours, peer, theirs, ratio, target, verdict])} |", flush=True)


def ahead(work, ours, peer, theirs, least=None, show=show_time):
    """The peer should take at least `least` times as much."""
    ratio = theirs / ours
    goal = (f"{least}{TIMES} less", ratio >= least) if least else ()
    line(work, show(ours), peer, show(theirs), f"{ratio:.2f}{TIMES} less", *goal)


def within(work, ours, peer, theirs, most, show=show_time):
    """opspec should take at most `most` times as much as the peer."""
    ratio = ours / theirs
    target = f"at most {most}{TIMES}"
    line(work, show(ours), peer, show(theirs), f"{ratio:.2f}{TIMES}", target, ratio <= most)


def under(work, ours, limit, show=show_time):
    line(work, show(ours), target=f"under {show(limit)}", met=ours < limit)
