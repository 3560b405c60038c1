"""Shows on a terminal which step a long import is at."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

Report = Callable[[str], None]
_QUIET_SECONDS, _TICK_SECONDS = 2, 0.5
_FORM = "importing: {desc} [{elapsed}]"


@contextmanager
def reporting() -> Iterator[Report]:
    """One step may take a minute, so a thread keeps the clock going."""
    done = threading.Event()
    # Left to itself, tqdm shows nothing on a terminal that does not tell its size.
    columns, rows = shutil.get_terminal_size()
    with tqdm(
        bar_format=_FORM,
        leave=False,
        disable=None,
        delay=_QUIET_SECONDS,
        miniters=0,
        ncols=columns,
        nrows=rows,
    ) as line:

        def tick() -> None:
            while not (line.disable or done.wait(_TICK_SECONDS)):
                line.update(0)

        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield lambda step: line.set_description_str(step, refresh=False)
        finally:
            done.set()
            ticker.join()
