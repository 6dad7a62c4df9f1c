"""Raw replies in SQLite, stored as they arrive, so that a rerun is the resume."""

import sqlite3
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from evalrun.core.errors import UsageError
from evalrun.core.files import home, home_file

FILE = "cache.sqlite"
KEEP = 30 * 86400  # seconds until a reply is deleted, unless the config's cache_ttl is longer
LOCK_WAIT = 10  # seconds to wait for another run that is writing
_SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -16000;  -- keys are random, so a large run touches the whole index
PRAGMA wal_autocheckpoint = 10000;
CREATE TABLE IF NOT EXISTS replies (
    key TEXT PRIMARY KEY, body TEXT NOT NULL, latency REAL, created REAL NOT NULL, expires REAL NOT NULL);
CREATE INDEX IF NOT EXISTS by_expiry ON replies (expires);
"""


class CachedReply(NamedTuple):
    body: str
    latency: float | None  # None for a reply from a batch
    created: float


class Cache:
    """When off or unusable it lives in memory, so that equal requests in one run still share a call."""

    def __init__(self, *, durable: bool, ttl: float, warn: Callable[[str], None]) -> None:
        self.durable = durable
        self._keep = max(KEEP, ttl)
        self._warn = warn
        self._db: sqlite3.Connection | None = None

    def open(self) -> sqlite3.Connection:
        deadline = time.monotonic() + LOCK_WAIT
        while self._db is None:
            try:
                self._db = self._connect()
            except (sqlite3.Error, OSError) as error:
                # SQLite does not wait by itself when several runs switch a new file to WAL at once.
                if "locked" in str(error) and time.monotonic() < deadline:
                    time.sleep(0.05)
                else:
                    self._give_up(error)
        return self._db

    def _connect(self) -> sqlite3.Connection:
        path = home_file(FILE) if self.durable else ":memory:"
        db = sqlite3.connect(path, timeout=LOCK_WAIT, isolation_level=None, check_same_thread=False)
        try:
            db.executescript(_SETUP)
            db.execute("DELETE FROM replies WHERE expires < ?", (time.time(),))
        except sqlite3.Error:
            db.close()
            raise
        return db

    def _give_up(self, error: Exception) -> None:
        if not self.durable:
            raise error
        self._warn(
            f"Warning: the cache {home() / FILE} cannot be used ({error}), so no replies are kept. "
            "Check its permissions, or run `evalrun cache clear`."
        )
        self.close()
        self.durable = False

    def _execute(self, statement: str, values: tuple[Any, ...]) -> Any:
        try:
            return (self._db or self.open()).execute(statement, values).fetchone()
        except sqlite3.Error as error:
            self._give_up(error)
            return self._execute(statement, values)

    def get(self, key: str) -> CachedReply | None:
        row = self._execute("SELECT body, latency, created FROM replies WHERE key = ?", (key,))
        return CachedReply(*row) if row else None

    def put(self, key: str, body: str, latency: float | None) -> CachedReply:
        reply = CachedReply(body, latency, time.time())
        expires = reply.created + self._keep
        self._execute("INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?, ?)", (key, *reply, expires))
        return reply

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None


def clear() -> int:
    """Deletes the cached replies, even from a damaged file, and returns the bytes freed."""
    freed = 0
    try:
        for suffix in ("", "-wal", "-shm"):
            path = home() / (FILE + suffix)
            if path.exists():
                freed += path.stat().st_size
                path.unlink()
    except OSError as error:
        raise UsageError(f"{home() / FILE}: cannot be deleted ({error.strerror}). Check it.") from None
    return freed
