"""A model behind an HTTP API: turns in, a prediction out. The classifier and each judge are one of these."""

import asyncio
import json
import math
from collections.abc import Iterator
from concurrent.futures import Future
from functools import lru_cache

from evalrun.calls.api import Api
from evalrun.calls.caller import Caller
from evalrun.calls.request import Load, Request
from evalrun.calls.service import Answer, NoAnswer
from evalrun.config.output import Output
from evalrun.core.errors import Unusable, count
from evalrun.providers import answer_forms, answers, cut_input, price_list
from evalrun.providers.credentials import endpoint_of
from evalrun.providers.preamble import Preamble
from evalrun.providers.wires.wire import Reply, Wire
from evalrun.records import Failure, Json, Prediction, Price, Usage
from evalrun.records.messages import Message, ToolCall
from evalrun.records.prices import cost_of

GUESSED_OUTPUT = 100  # tokens in a reply, until one is seen
BYTES_PER_TOKEN = 4
HIDDEN_TOKENS = 300  # that a server may add to a prompt
TOOL_TOKENS = 1000  # and to one with tools, to explain their use
# Only a vendor knows what a file counts as. Against --max-cost it counts as this many times the estimate,
# and these tokens more.
FILE_MARGIN = 3
FILE_EXTRA = 2000
MOST_NAMES = 20  # of models that answered, in case a server gives each reply another
_REFUSED = "evalrun_refusal"  # the only key in the body that stands for a refusal by HTTP status


class Model(Api[Reply]):
    """`shared` holds the messages that go before each input: the system prompt and few-shot turns."""

    def __init__(self, wire: Wire, shared: list[Message], output: Output, caller: Caller) -> None:
        self.wire = wire
        self.name = wire.options.model
        self.path = wire.path
        self.path_in_key = wire.path_in_key
        self.cap = wire.cap
        self.may_lower_cap = wire.may_lower_cap
        self.served: set[str] = set()  # the models that answered, as the replies name them
        self._preamble = Preamble(wire, shared)
        self._has_called = False  # any reply has called a tool
        self._without_logprobs = 0  # answers
        self._latest_usage: Usage | None = None
        self._output = output
        self._price: Future[Price | None] | None = None
        self._priced = False  # the lookup is known to have ended
        # Validating is slow, and most replies repeat a few answers.
        self._accept = lru_cache(maxsize=4096)(self._accept_anew)
        self._cost_of = lru_cache(maxsize=4096)(self._look_up_cost)

        server = endpoint_of(wire)
        wire.check_params()
        empty_request = wire.encode(self._preamble.before([Message("user", "")]))
        fills_a_cache = wire.cache_mark is not None and wire.cache_mark in empty_request
        self.first_call_alone = fills_a_cache or (wire.may_lower_cap and wire.at_the_vendor)
        self.service = caller.service(self, server)

    def check(self, own: list[Message]) -> None:
        """Raises `UsageError` if the server would refuse these turns."""
        self.wire.check_messages(self._preamble.before(own))

    def request(self, own: list[Message], repeat: int, preamble: Preamble | None = None) -> Request:
        """Builds one request. A `preamble` replaces the model's own, as for a row that is also an example."""
        preamble = preamble or self._preamble
        messages = preamble.before(own)
        # A chat template may drop the thinking in an earlier answer, which is no cut of the input.
        text = "\n".join(message.text for message in own if message.role != "assistant")
        files = tuple(file for message in messages for file in message.files)
        request = self.service.request(self.wire.encode(messages), repeat, text, files)
        return request._replace(shared_words=preamble.words)

    async def ask(self, own: list[Message], repeat: int = 0, preamble: Preamble | None = None) -> Prediction:
        answer = await self.service.fetch(self.request(own, repeat, preamble))
        if not self._priced:
            await self._wait_for_price()
        if isinstance(answer, NoAnswer):
            return self._failed(answer.error, answer.error.latency, usage=None)
        return self._prediction(answer)

    def _prediction(self, answer: Answer[Reply]) -> Prediction:
        reply = answer.reply
        self._latest_usage = reply.usage or self._latest_usage
        if reply.model and len(self.served) < MOST_NAMES:
            self.served.add(reply.model)
        self._has_called |= bool(reply.calls)
        accepted = reply.fault or self._accept(reply.text, reply.calls)
        if isinstance(accepted, Unusable):
            return self._failed(accepted, answer.latency, answer.usage)
        confidence = accepted.confidence
        if self.wire.answer.logprobs:
            is_bare = answer_forms.bare_label(reply.text, self._output) is not None
            field = None if is_bare else self._output.label_field or ""
            confidence = answers.label_probability(reply.tokens, field)
            self._without_logprobs += not reply.tokens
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

    def _accept_anew(self, text: str, calls: tuple[ToolCall, ...]) -> Prediction | Unusable:
        try:
            return self._output.accept(answer_forms.answer_in(text, calls, self.wire.answer, self._output))
        except Unusable as error:
            return error.with_traceback(None)

    def _look_up_cost(self, usage: Usage | None) -> float | None:
        return cost_of(self.price, usage, failed=False)

    def _price_lookup(self) -> Future[Price | None]:
        if self._price is None:
            wire = self.wire
            configured = price_list.configured(wire.options.price, type(wire))
            if configured:
                self._price = Future()
                self._price.set_result(configured)
            else:
                self._price = price_list.start_listing(wire.name, self.name, self.service.endpoint.shown)
        return self._price

    async def _wait_for_price(self) -> None:
        """Without blocking the loop, which would count as other calls' latency."""
        lookup = self._price_lookup()
        if not lookup.done():
            await asyncio.wrap_future(lookup)
        self._priced = True

    # The rest is what the service asks of its `Api`.

    def read(self, body: str) -> Reply | None:
        parsed = _object_in(body)
        if parsed is None:
            return None
        if _REFUSED in parsed:
            return Reply("", fault=Unusable("refusal", str(parsed[_REFUSED])))
        return self.wire.read(parsed)

    def refusal(self, message: str) -> str:
        return json.dumps({_REFUSED: message})

    def spoiled(self, request: Request, reply: Reply) -> Unusable | None:
        if reply.usage is None:
            return None
        return cut_input.cut_from(request.shared_words, request.text, reply.usage.prompt)

    def with_cap(self, request: Request, cap: int) -> bytes:
        return self.wire.with_cap(request.body, cap)

    def is_cut_off(self, reply: Reply) -> bool:
        return reply.fault is not None and reply.fault.kind == "truncated"

    def load(self, request: Request, cap: int) -> Load:
        """Too high a guess only slows the calls until the server's next header corrects it."""
        latest = self._latest_usage or Usage(0, GUESSED_OUTPUT)
        prompt = len(request.body) // BYTES_PER_TOKEN + self._tokens_in_files(request)
        return self.wire.load(prompt, cap, latest.output)

    def _tokens_in_files(self, request: Request) -> int:
        return sum(map(self.wire.tokens_in, request.files))

    def notes(self) -> Iterator[str]:
        yield from self._preamble.notes()
        yield from self.wire.notes()
        if self.wire.answer.tools and self._latest_usage and not self._has_called:
            yield "No reply called a tool. A server may drop tools that its chat template has no place for."
        if self.wire.answer.kind == "schema" and not self.wire.sends_schema:
            yield f"The server was not asked to hold '{self.name}' to the schema. Each reply is checked here."
        if self._without_logprobs:
            yield (
                f"The server returned no logprobs for {count(self._without_logprobs, 'answer')}, so there is "
                "no confidence. Turn reasoning off in params, or drop `confidence: logprobs` and put a "
                "`confidence` number in the schema."
            )

    def is_usable(self, reply: Reply) -> bool:
        return reply.fault is None and isinstance(self._accept(reply.text, reply.calls), Prediction)

    def look_up_price(self) -> None:
        self._price_lookup()

    @property
    def price(self) -> Price | None:
        return self._price_lookup().result()

    def usage(self, reply: Reply) -> Usage | None:
        return reply.usage

    def usage_without_an_answer(self, body: str) -> Usage | None:
        return self.wire.usage(_object_in(body) or {})

    def guess_usage(self, request: Request) -> Usage:
        tokens_in = math.ceil(len(request.body) / BYTES_PER_TOKEN) + self._tokens_in_files(request)
        return Usage(tokens_in, min(GUESSED_OUTPUT, self.wire.options.max_tokens))

    def worst_cost(self, request: Request, cap: int, *, batch: bool, tiered: bool) -> float:
        """No token is shorter than a byte, and all of a prompt may be written to the server's cache."""
        price = self.price
        assert price is not None  # or --max-cost would have been refused
        prompt = len(request.body) + HIDDEN_TOKENS + (TOOL_TOKENS if self.wire.answer.tools else 0)
        prompt += FILE_MARGIN * self._tokens_in_files(request) + FILE_EXTRA * len(request.files)
        tiers = self.wire.service_tiers(price.service_tiers) if tiered else ()
        return max(
            price.cost(Usage(fresh, cap, 0, prompt - fresh, batch, tier))
            for fresh in (0, prompt)
            for tier in (None, *tiers)
        )


def _object_in(body: str) -> Json | None:
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None
