"""How the process ends: with our exit code, whatever the user's code has done."""

import os
import signal
import sys
import threading
from typing import NoReturn

from evalrun.core.errors import Terminated

LINGER = 3  # seconds for the user's threads and exit handlers, once the report is out
_exit_at_once = os._exit


def _terminate(number: int, frame: object) -> NoReturn:
    raise Terminated


def _raise_instead(status: int) -> NoReturn:
    """Then it is an error of the row or the import that called it, as `sys.exit` is."""
    raise SystemExit(f"os._exit({status})")


def take_charge() -> None:
    signal.signal(signal.SIGTERM, _terminate)
    os._exit = _raise_instead  # its 0 would read as a pass
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_hand_back)


def _hand_back() -> None:
    """A worker of `multiprocessing` ends in both these ways."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os._exit = _exit_at_once


def end(code: int) -> NoReturn:
    """Python would wait for ever for a thread that is stuck."""
    os._exit = lambda status: _exit_at_once(code)
    watchdog = threading.Timer(LINGER, _exit_at_once, [code])
    watchdog.daemon = True
    watchdog.start()
    sys.exit(code)
