"""A Chat Completions server on loopback that costs almost no CPU. It prints its port, then serves.

Usage: server.py LATENCY [RATE FAILURE_SHARE]
"""

import asyncio
import json
import random
import re
import sys
import time

LATENCY, RATE, FAILING = [*map(float, sys.argv[1:]), 0, 0][:3]
chance = random.Random(0)


def http(status, body, extra=""):
    content = json.dumps(body).encode()
    head = f"HTTP/1.1 {status} X\r\ncontent-type: application/json\r\n{extra}"
    return f"{head}content-length: {len(content)}\r\n\r\n".encode() + content


MESSAGE = {"role": "assistant", "content": '{"label": "positive"}'}
ANSWER = http(
    200,
    {
        "id": "1",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-6-luna",
        "choices": [{"index": 0, "message": MESSAGE, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 60, "completion_tokens": 8, "total_tokens": 68},
    },
)
THROTTLED = http(
    429, {"error": {"message": "slow down", "code": "rate_limit_exceeded"}}, "retry-after: 1\r\n"
)
FAULTS = [http(500, {"error": {"message": "failed"}}), http(529, {"error": {"message": "overloaded"}}), None]


class Bucket:
    """Starts empty, so that no burst beats the rate, and holds one second's worth."""

    tokens, checked = 1.0, None

    @classmethod
    def take(cls):
        now = time.monotonic()
        cls.tokens, cls.checked = min(RATE, cls.tokens + (now - (cls.checked or now)) * RATE), now
        allowed = cls.tokens >= 1
        cls.tokens -= allowed
        return allowed


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer = transport, b""

    def data_received(self, data):
        self.buffer += data
        head, found, body = self.buffer.partition(b"\r\n\r\n")
        if not found or len(body) < int(re.search(rb"(?i)content-length: *(\d+)", head)[1]):
            return
        self.buffer = b""
        if RATE and not Bucket.take():
            return self.send(THROTTLED)
        reply = chance.choice(FAULTS) if chance.random() < FAILING else ANSWER
        return (
            asyncio.get_running_loop().call_later(LATENCY, self.send, reply) if LATENCY else self.send(reply)
        )

    def send(self, reply):
        return self.transport.write(reply) if reply else self.transport.abort()


async def serve():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(serve())
