"""examples/serve.py answers real requests while its model changes."""

import json
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import aisle_sessions, train, update

pytestmark = pytest.mark.slow
QUESTION = {"history": ["101", 102], "exclude": ["100"], "topn": 5}


def ask(url, question):
    with urllib.request.urlopen(url, json.dumps(question).encode(), timeout=60) as response:
        return json.load(response)


@pytest.fixture
def served(tmp_path):
    """The first version, and the address at which it is answering."""
    pytest.importorskip("ray.serve")
    first = train(aisle_sessions(200), tmp_path / "model")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    example = Path(__file__).parents[1] / "examples/serve.py"
    # With "local", Ray starts a cluster of its own, and leaves those of other tests alone.
    command = ["env", "RAY_ADDRESS=local", sys.executable, example, "model", f"--port={port}", "--seconds=0.1"]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            deadline = time.monotonic() + 240
            while True:
                try:
                    ask(url, QUESTION)
                    break
                except OSError:
                    assert server.poll() is None and time.monotonic() < deadline
                    time.sleep(0.2)
            yield first, url
        finally:
            server.terminate()


def test_no_request_fails_across_a_switch_of_versions(served, tmp_path):
    first, url = served

    def ask_until_switched():
        answers = [ask(url, QUESTION)]
        deadline = time.monotonic() + 120
        while answers[-1]["version"] == 1 and time.monotonic() < deadline:
            answers.append(ask(url, QUESTION))
        return [*answers, *(ask(url, QUESTION) for _ in range(5))]

    before = ask(url, QUESTION)
    first.recommend([101])
    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(ask_until_switched) for _ in range(2)]
        # The first version's files are deleted while it is still being served.
        second = update(tmp_path / "model", aisle_sessions(200, seed=1), keep_versions=1)
    expected = {model.version: dict(model.recommend(**QUESTION)) for model in (first, second)}
    assert expected[1] != expected[2]
    for client in clients:
        answers = [before, *client.result()]
        versions = [answer["version"] for answer in answers]
        assert versions == sorted(versions) and set(versions) == {1, 2}
        for answer in answers:
            assert dict(zip(answer["items"], answer["scores"], strict=True)) == pytest.approx(
                expected[answer["version"]]
            )

    for mistake in ({"exlude": [100]}, {"exclude": ["100,103"]}, {"history": {"101": -1}}):
        with pytest.raises(urllib.error.HTTPError, match="400"):
            ask(url, QUESTION | mistake)
