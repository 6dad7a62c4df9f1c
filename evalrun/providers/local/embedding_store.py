"""A cache of embeddings, in memory and in a SQLite file that lasts between runs.

Embeddings can always be recomputed, so a problem with the file causes a warning and never stops a run.
"""

import hashlib
import os
import sqlite3
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple
from zlib import crc32

from evalrun.core.files import delete_from_home, home, home_file
from evalrun.core.jsontext import as_text
from evalrun.providers.local import embedding
from evalrun.providers.provider import ProviderContext
from evalrun.records import Json
from evalrun.records.attachments import attachments_in

FILE = "embeddings.sqlite"
RETENTION = 30 * 86400  # seconds until an embedding is deleted, so that the file cannot grow for ever
LOCK_WAIT = 3  # seconds to wait for another run that is writing
_SETUP = """
PRAGMA synchronous = OFF;  -- safe, because checksums detect damage from a power cut
CREATE TABLE IF NOT EXISTS embeddings (
    key BLOB PRIMARY KEY, expires REAL, seconds REAL, checksum INTEGER, vector BLOB);
CREATE INDEX IF NOT EXISTS by_expiry ON embeddings (expires);
"""

MAX_IN_MEMORY = 20_000  # embeddings, which take about 70 MB with the default model
MAX_THREADS = 4
MIN_TEXTS_FOR_NOTICE = 2000  # embedding this many texts delays the progress bar, so the user is told


class Embedding(NamedTuple):
    """A text's vector, and the time that it took to compute."""

    vector: Any
    seconds: float


class EmbeddingStore:
    """The SQLite file of embeddings.

    It is thread-safe, and its keys are hashes, so it holds no row's text.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        self._has_failed = False
        try:
            self._db = sqlite3.connect(
                home_file(FILE), timeout=LOCK_WAIT, isolation_level=None, check_same_thread=False
            )
            weakref.finalize(self, self._db.close)
            self._db.executescript(_SETUP)
        except (sqlite3.Error, OSError) as error:
            self._give_up(error)
            return
        with suppress(sqlite3.Error):  # A read-only file can still be used for lookups.
            self._db.execute("DELETE FROM embeddings WHERE expires < ?", (time.time(),))

    def get(self, key: bytes) -> Embedding | None:
        """Return the stored embedding, or None if it is absent, damaged or unreadable."""
        import numpy

        query = "SELECT seconds, checksum, vector FROM embeddings WHERE key = ?"
        with self._lock:
            try:
                row = self._db.execute(query, (key,)).fetchone() if self._db else None
            except sqlite3.Error as error:
                self._give_up(error)
                return None
        if row is None:
            return None
        seconds, checksum, vector = row
        # SQLite does not notice damage inside a value, and a damaged vector would change an answer.
        if not isinstance(vector, bytes) or checksum != _checksum(key, seconds, vector):
            return None
        return Embedding(numpy.frombuffer(vector, dtype="<f8"), seconds)

    def put(self, key: bytes, embedding: Embedding) -> None:
        vector = embedding.vector.astype("<f8").tobytes()
        checksum = _checksum(key, embedding.seconds, vector)
        values = (key, time.time() + RETENTION, embedding.seconds, checksum, vector)
        with self._lock:
            if self._db is None or self._has_failed:
                return
            try:
                self._db.execute("INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?, ?, ?)", values)
            except sqlite3.Error as error:
                self._stop_writing(error)

    def _give_up(self, error: Exception) -> None:
        """Stop using the SQLite file after an error, for reading as well as for writing.

        Otherwise every lookup could wait for a lock that is never released.
        """
        self._db = None
        self._stop_writing(error)

    def _stop_writing(self, error: Exception) -> None:
        """Store no more embeddings, and warn the user once."""
        if self._has_failed:
            return
        self._has_failed = True
        is_damaged = type(error) is sqlite3.DatabaseError
        fix = "Delete it." if is_damaged else "Check its disk, its permissions and who locks it."
        reason = getattr(error, "strerror", error)
        self._warn(f"Warning: {home() / FILE} cannot keep embeddings ({reason}), so runs are slower. {fix}")


def _checksum(key: bytes, seconds: object, vector: bytes) -> int:
    return crc32(key + repr(seconds).encode() + vector)


def clear() -> int:
    """Delete the file of embeddings, even if it is damaged, and return the number of bytes freed."""
    return delete_from_home(FILE, "-journal")


class _MemoryCache:
    """A thread-safe, least-recently-used cache of embeddings, shared by all the providers in a process."""

    def __init__(self) -> None:
        self._embeddings: OrderedDict[bytes, Embedding] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: bytes) -> Embedding | None:
        with self._lock:
            if key in self._embeddings:
                self._embeddings.move_to_end(key)
            return self._embeddings.get(key)

    def put(self, key: bytes, found: Embedding) -> None:
        with self._lock:
            self._embeddings[key] = found
            if len(self._embeddings) > MAX_IN_MEMORY:
                self._embeddings.popitem(last=False)


_MEMORY = _MemoryCache()


class CachedEmbedder:
    """An embedding model that looks in memory, and then in the SQLite file, before it computes a vector.

    The constructor downloads the model if necessary. Under `evalrun.load`, no vector is kept or looked up.
    """

    def __init__(self, model: str | None, context: ProviderContext) -> None:
        caller = context.caller
        self._embedder = embedding.load(model, context.config.source.folder)
        self._notify = caller.notify
        self._keeps_vectors = caller.keeps_replies
        self._store = EmbeddingStore(caller.notify) if caller.uses_cache else None

    def embed(self, text: str) -> Embedding:
        return self._cached(text) or self._compute(text)

    def embed_all(self, texts: list[str]) -> Any:
        """Return a matrix with one row for each text. Uncached texts are embedded on several threads."""
        import numpy

        known = {text: self._cached(text) for text in dict.fromkeys(texts)}
        found = {text: cached for text, cached in known.items() if cached}
        missing = [text for text in known if text not in found]
        if len(missing) >= MIN_TEXTS_FOR_NOTICE:
            self._notify(f"Embedding {len(missing):,} examples, which may take a few minutes.")
        # Each text is still embedded alone, so the number of threads changes no vector.
        with ThreadPoolExecutor(min(MAX_THREADS, _cores())) as threads:
            found.update(zip(missing, threads.map(self._compute, missing), strict=True))
        return numpy.array([found[text].vector for text in texts])

    def _key(self, text: str) -> bytes:
        return hashlib.sha256(self._embedder.fingerprint + text.encode(errors="replace")).digest()

    def _cached(self, text: str) -> Embedding | None:
        if not self._keeps_vectors:
            return None
        key = self._key(text)
        found = _MEMORY.get(key)
        if found is None and self._store:
            found = self._store.get(key)
            if found:
                _MEMORY.put(key, found)
        return found

    def _compute(self, text: str) -> Embedding:
        started = monotonic()
        vector = self._embedder.embed(text)
        computed = Embedding(vector, monotonic() - started)
        if self._keeps_vectors:
            key = self._key(text)
            _MEMORY.put(key, computed)
            if self._store:
                self._store.put(key, computed)
        return computed


def _cores() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def input_text(row_input: Json) -> str:
    """Join a row's input columns into the text to embed. Columns of attached files are left out."""
    return "\n".join(as_text(cell) for cell in row_input.values() if not attachments_in(cell))
