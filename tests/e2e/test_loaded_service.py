"""The config that `improve` writes for BANKING77 serves a web service as it was tested."""

import asyncio
import subprocess
import sys

import aiohttp
from support.project import SHARED

import evalrun

CLIENTS = 32
# A threaded server that loads the classifier and then forks, as `gunicorn --preload --threads` does.
SERVICE = """
import json, os, sys, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
import evalrun

classify = evalrun.load(sys.argv[1])

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        answer = classify(**json.loads(self.rfile.read(int(self.headers["content-length"]))))
        body = json.dumps([answer.label, answer.confidence]).encode()
        self.send_response_only(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

ThreadingHTTPServer.request_queue_size = 128
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
classify(text="a first call, before the fork")
if sys.platform == "linux" and os.fork():
    sys.exit(os.wait()[1])
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
"""


async def ask(port, inputs):
    """Post each input to the service over `CLIENTS` connections at once, and return the replies in order."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=CLIENTS)) as session:

        async def post(one):
            async with session.post(f"http://127.0.0.1:{port}", json=one) as reply:
                return await reply.json(content_type=None)

        return await asyncio.gather(*map(post, inputs))


def test_the_improved_config_answers_the_holdout_in_a_service_as_run_did(project, embeddings, public_data):
    keyless = {"ANTHROPIC_API_KEY": None, "OPENAI_API_KEY": None}
    data = project.write("banking77.csv", (SHARED / "banking77.csv").read_bytes())
    project.cli("init", "banking77.csv", **keyless)
    project.write(
        "evalrun.yaml", project.read("evalrun.yaml").replace("dataset:", "dataset:\n  holdout: 0.25")
    )
    assert project.cli("improve", **keyless).code == 0
    run = evalrun.run("improved.yaml", split="holdout", reveal=True)
    assert len(run.examples) > 700
    assert run.metrics["accuracy"].value >= 0.86  # which only the fitted classifier reaches

    data.unlink()
    empty = project.folder / "elsewhere"
    empty.mkdir()
    command = [sys.executable, "-W", "ignore:This process", "-c", SERVICE, project.folder / "improved.yaml"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=empty, env=project.env, text=True, **pipes) as service:
        answers = asyncio.run(ask(int(service.stdout.readline()), [result.input for result in run.examples]))
        assert service.communicate(timeout=60) == ("", "")
    tested = [result.attempts[0].prediction for result in run.examples]
    assert answers == [[one.output["label"], one.confidence] for one in tested]
    assert (service.returncode, list(empty.iterdir())) == (0, [])
