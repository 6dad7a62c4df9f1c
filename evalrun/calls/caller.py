"""Everything that one run calls: the classifier's API and each judge's."""

import time
from typing import Any, TypeVar

from evalrun.calls.endpoint import Endpoint
from evalrun.calls.service import Api, Service
from evalrun.calls.traffic import Traffic
from evalrun.records import Spend

T = TypeVar("T")


class Caller:
    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.services: list[Service[Any]] = []

    def service(self, api: Api[T], endpoint: Endpoint) -> Service[T]:
        """Gives any HTTP API this run's cache, retries, pace and budget."""
        service = Service(api, endpoint, self.traffic)
        self.services.append(service)
        return service

    @property
    def missing_credentials(self) -> list[str]:
        reasons = (service.endpoint.missing for service in self.services)
        return list(dict.fromkeys(reason for reason in reasons if reason))

    def start(self) -> None:
        """A reply that was stored before this moment comes from an earlier run."""
        self.traffic.started = time.time()
        for service in self.services:
            service.api.look_up_price()

    async def close(self) -> None:
        for service in self.services:
            await service.close()
        self.traffic.cache.close()

    def spend(self) -> Spend:
        traffic = self.traffic
        amounts = [service.spent() for service in self.services]
        known = [amount for amount in amounts if amount is not None]
        usd = sum(known) if amounts and len(known) == len(amounts) else None
        oldest = None if traffic.oldest_cached is None else round(traffic.started - traffic.oldest_cached)
        return Spend(usd, round(time.time() - traffic.started, 3), oldest)
