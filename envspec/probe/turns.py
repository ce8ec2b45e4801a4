"""What `envspec verify` tells its probe, as lines of JSON on the probe's standard input.

The input also shows that the host is alive. When it closes, the probe cleans up and ends.
"""

import json
import os
import queue
import signal
import threading
from typing import NamedTuple, Optional, Sequence

from .baseline import Baseline
from .records import from_json


class Turn(NamedTuple):
    """A request to one side of a paired run. The probe answers each with a report."""

    measure: Sequence[str] = ()  # run these once more
    against: Optional[Baseline] = None  # or else judge the runs so far against the other side's


class Host:
    def __init__(self) -> None:
        self._lines: queue.Queue[bytes] = queue.Queue()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        threading.Thread(target=self._listen, daemon=True).start()

    def next_turn(self) -> Turn:
        line = self._lines.get()
        if not line:
            raise KeyboardInterrupt
        return from_json(Turn, json.loads(line.decode()))

    def _listen(self) -> None:
        # It is not sys.stdin, since Python aborts at exit while a thread holds that stream's lock.
        with open(os.dup(0), "rb") as stream:
            for line in stream:
                self._lines.put(line)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        # A signal that comes just before `next_turn` starts to wait does not wake it.
        self._lines.put(b"")
