"""A model behind an HTTP API, asked through the cache. The classifier and each judge are one of these."""

import asyncio
import hashlib
import json
import math
from collections import Counter
from concurrent.futures import Future
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from evalrun.calls.cache import Entry
from evalrun.config.output import Output
from evalrun.config.prompt import Render
from evalrun.config.settings import ModelSettings
from evalrun.core.errors import Unusable, UsageError, duration
from evalrun.core.jsontext import dumps
from evalrun.providers import answers, anthropic, endpoint, openai, prices
from evalrun.providers.session import Session
from evalrun.providers.wire import Reply, merge
from evalrun.records import Example, Failure, Json, Prediction, Price, Usage

if TYPE_CHECKING:
    from evalrun.providers.client import Client

WIRES = {"anthropic": anthropic.WIRE, "openai": openai.WIRE}
GUESSED_OUTPUT = 100  # tokens in a reply, until one is seen


class Request(NamedTuple):
    key: str
    body: bytes


class Model:
    def __init__(
        self,
        settings: ModelSettings,
        session: Session,
        output: Output,
        render: Render,
        system: str | None,
        shots: list[Example],
        *,
        logprobs: bool = False,
    ) -> None:
        self.settings, self.session, self.output, self.render = settings, session, output, render
        self.wire, self.logprobs = WIRES[settings.provider], logprobs
        self.endpoint = endpoint.resolve(settings, self.wire)
        self._check_params()
        turns = [
            {"role": role, "content": text}
            for shot in shots
            for role, text in (("user", render(shot.input)), ("assistant", dumps(shot.expected)))
        ]
        template = self.wire.template(settings, system, turns, output.schema)
        body = merge({**template, "logprobs": True} if logprobs else template, settings.params)
        # Serialized once, with the last message left open: only its text differs between requests.
        body["messages"] = [*body.pop("messages"), {"role": "user", "content": ""}]
        self._head = json.dumps(body).encode().removesuffix(b'""}]}')
        self._hash = hashlib.sha256(self.endpoint.identity.encode() + self._head)

        self.paid: Counter[Usage | None] = Counter()  # the replies that this run bought
        self.failed: dict[str, Prediction] = {}  # requests that this run has given up on
        self.batched: set[str] = set()  # bought by a batch, and not yet counted as a call
        self._price: Future[Price | None] | None = None
        self._pending: dict[str, asyncio.Event] = {}
        # A prompt cache is readable only once a reply has begun, so the first call goes alone.
        self._warming = asyncio.Lock() if b'"cache_control"' in self._head else None
        self._dearest: float | None = None
        self._accept = lru_cache(maxsize=4096)(lambda text: output.accept(answers.parse(text)))
        self._read = lru_cache(maxsize=64)(self._parse_body)
        session.models.append(self)

    def _check_params(self) -> None:
        params = {key for key, value in self.settings.params.items() if value is not None}
        if fixed := sorted(
            {"messages", "model"} & set(self.settings.params)
            | {"stream"} & {k for k in params if self.settings.params[k]}
        ):
            raise UsageError(f"params cannot set '{fixed[0]}'. Remove it.")
        official = self.endpoint.shown == anthropic.WIRE.address and "anthropic-version" not in map(
            str.lower, self.settings.headers
        )
        if official and (refused := sorted(params & {"temperature", "top_p", "top_k"})):
            raise UsageError(f"Anthropic's API refuses '{refused[0]}' at any value. Remove it from params.")

    def look_up_price(self) -> Future[Price | None]:
        self._price = self._price or prices.look_up(self.settings, self.endpoint.shown)
        return self._price

    @property
    def price(self) -> Price | None:
        return self.look_up_price().result()

    @cached_property
    def client(self) -> "Client":
        from evalrun.providers.client import Client  # a fully cached run needs no HTTP stack

        return Client(self.endpoint, self.session)

    async def close(self) -> None:
        if "client" in vars(self):
            await self.client.close()

    def request(self, given: Json, repeat: int) -> Request:
        tail = json.dumps(self.render(given)).encode() + b"}]}"
        key = self._hash.copy()
        key.update(b"%b%d" % (tail, repeat))
        return Request(key.hexdigest()[:40], self._head + tail)

    def guess_usage(self, request: Request, *, batch: bool = False) -> Usage:
        return Usage(
            math.ceil(len(request.body) / 4), min(GUESSED_OUTPUT, self.settings.max_tokens), batch=batch
        )

    async def predict(self, example: Example, repeat: int) -> Prediction:
        return await self.ask(example.input, repeat)

    async def ask(self, given: Json, repeat: int = 0) -> Prediction:
        request, session = self.request(given, repeat), self.session
        while pending := self._pending.get(request.key):
            await pending.wait()
        if failed := self.failed.get(request.key):
            return failed
        if found := self.cached(request.key):
            created, prediction = found
            if created < session.started:
                session.counts["cached"] += 1
                session.oldest = min(created, session.oldest or created)
            elif request.key in self.batched:
                self.batched.remove(request.key)
            else:
                session.counts["shared"] += 1
            return prediction
        self._pending[request.key] = asyncio.Event()
        try:
            if self._warming:
                async with self._warming:
                    if self._warming:
                        try:
                            return await self._call(request)
                        finally:
                            self._warming = None
            return await self._call(request)
        finally:
            self._pending.pop(request.key).set()

    def cached(self, key: str) -> tuple[float, Prediction] | None:
        """A stored reply that this run may use, and when it was stored."""
        session = self.session
        if (entry := session.cache.get(key)) is None or self._read(entry.body) is None:
            return None
        age = session.started - entry.created
        if age > session.settings.cache_ttl:
            if not session.counts["stale"]:
                session.notify(
                    f"Cached replies from {duration(age)} ago are past run.cache_ttl, and will be paid for "
                    f"again. To reuse them, add --set run.cache_ttl={math.ceil(age / 86400) + 1}d"
                )
            session.counts["stale"] += 1
            return None
        prediction = self._prediction(entry)
        return None if prediction.error and session.retry_errors and age > 0 else (entry.created, prediction)

    async def _call(self, request: Request) -> Prediction:
        session = self.session
        async with session.budget(lambda: self._estimate(request)):
            if session.closing:
                raise asyncio.CancelledError
            try:
                body, latency = await self.client.send(
                    self.wire.path,
                    request.body,
                    accept=self._read,
                    timed_out=lambda: self._charge_unseen(request),
                )
            except Unusable as error:
                session.counts["calls"] += 1
                return self.give_up(request.key, error)
            prediction = self.store(request.key, body, latency)
            if session.max_cost is not None and self.price:
                cost = self.price.cost(prediction.usage) if prediction.usage else None
                session.charge(cost)
                self._dearest = max(self._dearest or 0, cost or 0)
            return prediction

    def _charge_unseen(self, request: Request) -> None:
        """A request that timed out may be billed all the same."""
        if self.session.max_cost is not None and self.price:
            self.session.charge(self._estimate(request) or self.price.cost(self.guess_usage(request)))

    def _estimate(self, request: Request) -> float | None:
        """As much as the dearest call so far, or as this one's size suggests."""
        if self._dearest is None or self.price is None:
            return None
        return max(self._dearest, self.price.cost(Usage((len(request.body) - len(self._head)) // 4, 0)))

    def store(self, key: str, body: str, latency: float | None) -> Prediction:
        prediction = self._prediction(self.session.cache.put(key, body, latency))
        self.session.counts["calls"] += 1
        self.paid[prediction.usage] += 1
        return prediction

    def give_up(self, key: str, error: Unusable) -> Prediction:
        self.failed[key] = Prediction(error=Failure.of(error, self.session.traceback), latency=error.latency)
        return self.failed[key]

    def is_reply(self, body: str) -> bool:
        return self._read(body) is not None

    def _parse_body(self, body: str) -> Reply | None:
        try:
            parsed = json.loads(body)
        except (ValueError, RecursionError):
            return None
        return self.wire.read(parsed) if isinstance(parsed, dict) else None

    def _prediction(self, entry: Entry) -> Prediction:
        reply = self._read(entry.body)
        assert reply is not None
        usage = reply.usage._replace(batch=True) if reply.usage and entry.latency is None else reply.usage
        try:
            if reply.fault:
                raise reply.fault
            answer = self._accept(reply.text)
        except Unusable as error:
            return Prediction(
                error=Failure.of(error, self.session.traceback), latency=entry.latency, usage=usage
            )
        confidence = answer.confidence
        if self.logprobs:
            confidence = answers.label_probability(reply.tokens, self.output.label_field or "")
        return Prediction(answer.output, None, answer.rejected, confidence, entry.latency, usage)
