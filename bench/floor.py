"""The least that a run could take: it imports what reading a config needs, and then only makes the calls.

Usage: floor.py URL ROWS IN_FLIGHT
"""

import asyncio
import json
import sys

import pydantic.main  # noqa: F401
import typer  # noqa: F401
import yaml  # noqa: F401
from pyreqwest.client import ClientBuilder


async def main(url, rows, in_flight):
    client = ClientBuilder().build()
    queue = iter(range(rows))

    async def work():
        for _ in queue:
            reply = await client.post(f"{url}/chat/completions").body_bytes(b"{}").build().send()
            assert json.loads(bytes(await reply.bytes()))["choices"]

    await asyncio.gather(*(work() for _ in range(in_flight)))


asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
