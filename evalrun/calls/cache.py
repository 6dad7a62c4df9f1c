"""Raw replies in SQLite, stored as they arrive, so that a rerun is the resume."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from evalrun.calls import cache_file
from evalrun.calls.cache_file import FAULTS
from evalrun.core.errors import Halt

KEEP = 30 * 86400  # seconds until a reply is deleted, unless the config's cache_ttl is longer
RESUME_WITHIN = 7 * 86400  # seconds for which the replies of an unfinished run stay fresh for it
ROOM = 256_000  # bytes that must be free before the first call, for the replies then in flight


class CachedReply(NamedTuple):
    body: str
    latency: float | None  # None for a reply from a batch
    created: float
    row: int = 0  # higher for a reply that was stored later


class Cache:
    """When off it lives in memory, so that equal requests in one run still share a call.

    After a fault it serves what can still be read, and lets nothing more be paid for.
    """

    def __init__(self, *, durable: bool, ttl: float, warn: Callable[[str], None]) -> None:
        self.run = ""  # the same for each try at one run, so that a later try can finish it
        self.fault: str | None = None
        self._durable = durable
        self._ttl = ttl
        self._warn = warn
        self._db: sqlite3.Connection | None = None
        self._in_memory: dict[str, CachedReply] = {}  # salvaged, or paid for and then not stored
        self._salvaged = False
        self._first_row: int | None = None  # of the replies since this run was first tried
        self._has_room = False

    def open(self) -> sqlite3.Connection:
        if self._db is None:
            try:
                self._db = cache_file.open_to_write() if self._durable else cache_file.in_memory()
            except FAULTS as error:
                self._note_fault(error)
                self._db = cache_file.open_to_read()
            with suppress(sqlite3.Error):
                query = "SELECT first_row FROM unfinished WHERE run = ?"
                [self._first_row] = self._db.execute(query, (self.run,)).fetchone() or [None]
        return self._db

    def _note_fault(self, error: Exception) -> None:
        if self.fault is None:
            self.fault = cache_file.explain(error)
            self._warn(f"Warning: {self.fault}")

    def get(self, key: str) -> CachedReply | None:
        if key in self._in_memory:
            return self._in_memory[key]
        db = self.open()
        try:
            query = "SELECT body, latency, created, rowid FROM replies WHERE key = ?"
            row = db.execute(query, (key,)).fetchone()
        except sqlite3.Error as error:
            self._note_fault(error)
            self._salvage(db)
            return self._in_memory.get(key)
        return CachedReply(*row) if row else None

    def _salvage(self, db: sqlite3.Connection) -> None:
        """The index may be lost where the replies themselves are not."""
        if not self._salvaged:
            self._salvaged = True
            for found in cache_file.readable_rows(db):
                reply = CachedReply(found.body, found.latency, found.created, found.row)
                self._in_memory.setdefault(found.key, reply)

    def is_fresh(self, reply: CachedReply, age: float) -> bool:
        of_this_run = self._first_row is not None and reply.row >= self._first_row
        return age <= self._ttl or (of_this_run and age <= RESUME_WITHIN)

    def check_before_paying(self) -> None:
        """Raises `Halt` if a reply could not be kept. The first check notes that this run has begun."""
        db = self.open()
        if not self._has_room and not self.fault:
            try:
                self._first_row = cache_file.note_unfinished(db, self.run, RESUME_WITHIN, ROOM)
                self._has_room = True
            except sqlite3.Error as error:
                self._note_fault(error)
        if self.fault:
            raise Halt(
                "cache",
                "the cache cannot keep replies, so no more are paid for. Mend it, or add --no-cache.",
                self.fault,
            )

    def put(self, key: str, body: str, latency: float | None) -> CachedReply:
        now = time.time()
        reply = CachedReply(body, latency, now)
        if not self.fault:
            try:
                values = (key, body, latency, now, now + max(KEEP, self._ttl))
                self.open().execute("INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?, ?)", values)
            except sqlite3.Error as error:
                self._note_fault(error)
        if self.fault:
            self._in_memory[key] = reply
        return reply

    def note_finished(self) -> None:
        """From now on this run's replies age like any others."""
        if self._durable and self._first_row is not None and not self.fault:
            with suppress(sqlite3.Error):
                self.open().execute("DELETE FROM unfinished WHERE run = ?", (self.run,))
            self.close()

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None
