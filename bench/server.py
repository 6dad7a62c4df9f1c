"""A Chat Completions server on loopback that costs almost no CPU. It prints its port, then serves.

Its one argument is a JSON object of `Settings`.
"""

import asyncio
import json
import random
import re
import sys
import time
from typing import NamedTuple


class Settings(NamedTuple):
    latency: float = 0
    failing: float = 0  # the share of calls that fail
    wrong: float = 0  # the share of answers that are another label
    limit: str = "requests"  # or "tokens", which counts a call's cap on its reply, as OpenAI does
    rate: float = 0  # of the limit, a second
    burst: float = 0  # what its bucket holds
    headers: bool = False  # whether replies state the limit, in which case the bucket starts full
    in_flight: int = 0  # a cap


SETTINGS = Settings(**json.loads(sys.argv[1]))
chance = random.Random(0)


def answer(label):
    message = {"role": "assistant", "content": json.dumps({"label": label})}
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-6-luna",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 60, "completion_tokens": 8, "total_tokens": 68},
    }


def reply(status, body):
    return status, json.dumps(body).encode()


RIGHT = reply(200, answer("positive"))
WRONG = [reply(200, answer("negative")), reply(200, answer("mixed"))]
THROTTLED = reply(
    429, {"error": {"message": "slow down", "type": SETTINGS.limit, "code": "rate_limit_exceeded"}}
)
FAULTS = [
    reply(500, {"error": {"message": "failed"}}),
    reply(529, {"error": {"message": "overloaded"}}),
    None,
]


class Bucket:
    def __init__(self):
        self.level = SETTINGS.burst if SETTINGS.headers else 1.0
        self.checked = None

    def take(self, body):
        cost = 1
        if SETTINGS.limit == "tokens":
            cost = max(len(body) // 4, json.loads(body)["max_completion_tokens"])
        now = time.monotonic()
        self.level = min(SETTINGS.burst, self.level + (now - (self.checked or now)) * SETTINGS.rate)
        self.checked = now
        allowed = self.level >= cost
        self.level -= cost * allowed
        return allowed

    def headers(self):
        if not SETTINGS.headers:
            return ""
        values = {
            "limit": round(SETTINGS.rate * 60),
            "remaining": int(self.level),
            "reset": f"{(SETTINGS.burst - self.level) / SETTINGS.rate * 1000:.0f}ms",
        }
        return "".join(f"x-ratelimit-{name}-{SETTINGS.limit}: {value}\r\n" for name, value in values.items())


class Connection(asyncio.Protocol):
    bucket = Bucket()
    in_flight = 0

    def connection_made(self, transport):
        self.transport = transport
        self.buffer = b""

    def data_received(self, data):
        self.buffer += data
        head, found, body = self.buffer.partition(b"\r\n\r\n")
        if not found or len(body) < int(re.search(rb"(?i)content-length: *(\d+)", head)[1]):
            return
        self.buffer = b""
        if SETTINGS.rate and not self.bucket.take(body):
            self.send(THROTTLED, self.bucket.headers() + "retry-after: 1\r\n")
        elif SETTINGS.in_flight and Connection.in_flight >= SETTINGS.in_flight:
            self.send(THROTTLED, "")
        elif SETTINGS.latency:
            Connection.in_flight += 1
            asyncio.get_running_loop().call_later(SETTINGS.latency, self.finish, self.bucket.headers())
        else:
            self.send(self.choose(), self.bucket.headers())

    def choose(self):
        if chance.random() < SETTINGS.failing:
            return chance.choice(FAULTS)
        return chance.choice(WRONG) if chance.random() < SETTINGS.wrong else RIGHT

    def finish(self, headers):
        Connection.in_flight -= 1
        self.send(self.choose(), headers)

    def send(self, chosen, headers):
        if chosen is None:
            self.transport.abort()
            return
        status, content = chosen
        head = f"HTTP/1.1 {status} X\r\ncontent-type: application/json\r\n{headers}"
        self.transport.write(f"{head}content-length: {len(content)}\r\n\r\n".encode() + content)


async def serve():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(serve())
