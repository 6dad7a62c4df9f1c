"""A model behind an HTTP API: text in, a prediction out. The classifier and each judge are one of these."""

import asyncio
import json
import math
import os
import re
from concurrent.futures import Future
from functools import lru_cache

from evalrun.calls import endpoint
from evalrun.calls.caller import Caller
from evalrun.calls.request import Request
from evalrun.calls.service import Answer, Api, NoAnswer
from evalrun.config.output import Output
from evalrun.core import secrets
from evalrun.core.errors import Unusable, UsageError
from evalrun.core.usercode import in_thread
from evalrun.providers import answers, price_list
from evalrun.providers.wires.wire import Message, Reply, Wire
from evalrun.records import Failure, Prediction, Price, Usage
from evalrun.records.prices import cost_of

GUESSED_OUTPUT = 100  # tokens in a reply, until one is seen
BYTES_PER_TOKEN = 4
_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z\d_]{0,63}|[A-Za-z_]\w{0,19}")


class Model(Api[Reply]):
    """`shared` holds the messages that go before each input: the system prompt and few-shot turns."""

    def __init__(self, wire: Wire, shared: list[Message], output: Output, caller: Caller) -> None:
        self.wire = wire
        self.name = wire.options.model
        self.path = wire.path
        self.path_in_key = wire.path_in_key
        self._shared = shared
        self._output = output
        self._price: Future[Price | None] | None = None
        self._priced = False  # the lookup is known to have ended
        # Validating is slow, and most replies repeat a few answers.
        self._accept = lru_cache(maxsize=4096)(self._accept_text)
        self._cost_of = lru_cache(maxsize=4096)(self._look_up_cost)

        server = _endpoint(wire)
        wire.check_params(server.shown)
        self._blank_request = self._body("")
        self.first_call_alone = wire.cache_mark is not None and wire.cache_mark in self._blank_request
        self.service = caller.service(self, server)

    def request(self, text: str, repeat: int) -> Request:
        return self.service.request(self._body(text), repeat)

    def _body(self, text: str) -> bytes:
        return self.wire.encode([*self._shared, Message("user", text)])

    async def ask(self, text: str, repeat: int = 0) -> Prediction:
        answer = await self.service.fetch(self.request(text, repeat))
        if not self._priced:
            await self._wait_for_price()
        if isinstance(answer, NoAnswer):
            return self._failed(answer.error, answer.error.latency, usage=None)
        return self._prediction(answer)

    def _prediction(self, answer: Answer[Reply]) -> Prediction:
        reply = answer.reply
        accepted = reply.fault or self._accept(reply.text)
        if isinstance(accepted, Unusable):
            return self._failed(accepted, answer.latency, answer.usage)
        confidence = accepted.confidence
        if self.wire.answer.logprobs:
            confidence = answers.label_probability(reply.tokens, self._output.label_field or "")
        return Prediction(
            accepted.output,
            rejected=accepted.rejected,
            confidence=confidence,
            latency=answer.latency,
            usage=answer.usage,
            cost=self._cost_of(answer.usage),
        )

    def _failed(self, error: Unusable, latency: float | None, usage: Usage | None) -> Prediction:
        cost = cost_of(self.price, usage, failed=True)
        return Prediction(error=Failure.of(error, traceback=False), latency=latency, usage=usage, cost=cost)

    def _accept_text(self, text: str) -> Prediction | Unusable:
        try:
            return self._output.accept(answers.parse(text))
        except Unusable as error:
            return error.with_traceback(None)

    def _look_up_cost(self, usage: Usage | None) -> float | None:
        return cost_of(self.price, usage, failed=False)

    def _price_lookup(self) -> Future[Price | None]:
        if self._price is None:
            self._price = in_thread(self._find_price)
        return self._price

    async def _wait_for_price(self) -> None:
        """Without blocking the loop, which would count as other calls' latency."""
        lookup = self._price_lookup()
        if not lookup.done():
            await asyncio.wrap_future(lookup)
        self._priced = True

    def _find_price(self) -> Price | None:
        wire = self.wire
        configured = price_list.configured(wire.options.price, type(wire))
        return configured or price_list.listed(wire.name, self.name, self.service.endpoint.shown)

    # The rest is what the service asks of its `Api`.

    def read(self, body: str) -> Reply | None:
        try:
            parsed = json.loads(body)
        except (ValueError, RecursionError):
            return None
        return self.wire.read(parsed) if isinstance(parsed, dict) else None

    def is_usable(self, reply: Reply) -> bool:
        return reply.fault is None and isinstance(self._accept(reply.text), Prediction)

    def look_up_price(self) -> None:
        self._price_lookup()

    @property
    def price(self) -> Price | None:
        return self._price_lookup().result()

    def usage(self, reply: Reply) -> Usage | None:
        return reply.usage

    def guess_usage(self, request: Request) -> Usage:
        tokens_in = math.ceil(len(request.body) / BYTES_PER_TOKEN)
        return Usage(tokens_in, min(GUESSED_OUTPUT, self.wire.options.max_tokens))

    def least_usage(self, request: Request) -> Usage:
        return Usage((len(request.body) - len(self._blank_request)) // BYTES_PER_TOKEN, 0)


def _endpoint(wire: Wire) -> endpoint.Endpoint:
    options = wire.options
    variable = options.api_key_env
    if variable and variable not in os.environ and not _VARIABLE_NAME.fullmatch(variable):
        # Not quoted back, since it may well be the key itself.
        raise UsageError(
            "api_key_env takes a variable's name, such as MY_KEY, with no $ and not the key itself."
        )
    return endpoint.resolve(
        wire.name,
        options.base_url or os.environ.get(wire.base_variable, "").strip() or wire.address,
        fixed_headers=wire.headers,
        user_headers=options.headers,
        credentials=lambda: _credentials(wire),
    )


def vendor_key_variable(wire: type[Wire]) -> str | None:
    """The first of the vendor's usual variables that is set."""
    return next((name for name in wire.key_variables if os.environ.get(name, "").strip()), None)


def _credentials(wire: Wire) -> dict[str, str]:
    variable = wire.options.api_key_env
    if variable is None:
        # A config can name any server, so the vendor's own key never goes there unasked.
        if wire.options.base_url is not None:
            return {}
        variable = vendor_key_variable(type(wire))
    if variable is None:
        raise UsageError(f"no API key. Set {wire.key_variables[0]}, or name another variable in api_key_env.")
    headers = wire.authorization(secrets.variable(variable))
    return {name.lower(): secrets.header_value(name, value) for name, value in headers.items()}
