"""A progress bar for long reads."""

import sys
from collections.abc import Iterable, Iterator

from speck_flow.core.signals import Events

DELAY_S = 1.0


def with_progress(chunks: Iterable[Events], label: str, total: int | None) -> Iterator[Events]:
    """Yield `chunks`, with a progress bar on standard error after `DELAY_S` if it is a terminal.

    Args:
        chunks: The events to count.
        label: Text before the bar.
        total: Expected event count, if known.
    """
    if not sys.stderr.isatty():
        yield from chunks
        return
    from tqdm import tqdm

    with tqdm(
        desc=label, total=total, unit=" events", unit_scale=True, delay=DELAY_S, leave=False
    ) as bar:
        for chunk in chunks:
            yield chunk
            bar.update(len(chunk))
