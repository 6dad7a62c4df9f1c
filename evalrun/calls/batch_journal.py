"""A file for each batch job, so that a rerun after a kill finds the jobs that were already paid for.

It is written before the create call, and removed once the job's replies are in the cache.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from evalrun.calls.endpoint import Endpoint
from evalrun.core.errors import UsageError
from evalrun.core.files import home, home_file, write_atomic
from evalrun.core.jsontext import digest


@dataclass
class BatchJob:
    token: str
    endpoint: str  # a digest of its identity
    created: float
    keys: list[str]  # of its requests
    ids: list[str]  # empty until the create call is answered; several only if a lost one had look-alikes
    newest: str | None = None  # the service's newest job just before this one, which bounds a search for it
    confirmed: bool = False  # the ids are known to be ours

    @property
    def path(self) -> Path:
        return home_file("batches", f"{self.token}.json")

    def save(self) -> None:
        write_atomic(self.path, [json.dumps(asdict(self))])


def open_jobs(endpoint: Endpoint) -> list[BatchJob]:
    jobs = []
    for path in sorted(home().glob("batches/*.json")):
        try:
            jobs.append(BatchJob(**json.loads(path.read_bytes())))
        except (OSError, ValueError, TypeError):
            raise UsageError(
                f"{path}: is damaged. Check your jobs with the vendor, then delete it."
            ) from None
    return [job for job in jobs if job.endpoint == digest(endpoint.identity)]
