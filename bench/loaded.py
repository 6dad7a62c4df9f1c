"""Makes distinct calls one at a time, and prints the CPU for each and the growth in memory, as JSON.

Usage: loaded.py URL WAY CALLS. The way is `sync` or `async` for `evalrun.load`, or `bare` for aiohttp alone.
"""

import asyncio
import json
import os
import subprocess
import sys
import time

import aiohttp

import evalrun

WARM_UP = 1000  # calls before the measurement starts
LABELS = ["positive", "negative", "mixed"]
SYSTEM = "Classify the sentiment of the review."


def megabytes():
    """Return the memory in use now. The peak would hide growth, since it starts at the parent's."""
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1000


async def main(url, way, calls):
    classifier = {
        "provider": "openai",
        "model": "gpt-6-luna",
        "base_url": url,
        "system": SYSTEM,
        "labels": LABELS,
    }
    async with evalrun.load({"classifier": classifier}) as classify, aiohttp.ClientSession() as session:

        async def call(text):
            if way == "sync":
                return classify(text=text).label
            if way == "async":
                return (await classify.aio(text=text)).label
            messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
            async with session.post(f"{url}/chat/completions", json={"messages": messages}) as reply:
                return json.loads((await reply.json())["choices"][0]["message"]["content"])["label"]

        for number in range(-WARM_UP, calls):
            if number == 0:
                cpu, memory = time.process_time(), megabytes()
            assert await call(f"Review {number}: the food was good, and the staff were kind.") in LABELS
        print(json.dumps({"ms": (time.process_time() - cpu) / calls * 1000, "mb": megabytes() - memory}))


asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
