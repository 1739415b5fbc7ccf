"""Progress for long work: silent at first, then a line on stderr every few seconds."""

import sys
import time

INTERVAL = 5.0  # seconds


class Ticker:
    def __init__(self) -> None:
        self._start = self._last = time.monotonic()

    def __call__(self, status: object) -> None:
        now = time.monotonic()
        if now - self._last >= INTERVAL:
            self._last = now
            print(f"ml2p [{now - self._start:.0f} s] {status}", file=sys.stderr, flush=True)
