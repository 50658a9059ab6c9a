"""Dagster's UI on a free loopback port, and a headless browser that can reach nothing else."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from outside import program

GAPFIT = [sys.executable, "-m", "dagster_gapfit.cli"]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_LOCATIONS = """{ workspaceOrError { ... on Workspace { locationEntries {
    name locationOrLoadError { __typename ... on PythonError { message } } } } } }"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=120, pause=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(pause)
    return value


@dataclass
class Started:
    """A command that leads a process group of its own, as it would in a terminal."""

    process: subprocess.Popen
    log: IO[str]

    @property
    def output(self):
        return Path(self.log.name).read_text()

    def interrupt(self):
        """Press Ctrl+C, and return the exit status."""
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(60)


@contextmanager
def started(command, folder, env=None):
    """Run a command in `folder`, with no DAGSTER_HOME unless `env` has one. A None in `env` removes a variable."""
    variables = os.environ | {"DAGSTER_HOME": None} | (env or {})
    with tempfile.NamedTemporaryFile("a") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env={name: str(value) for name, value in variables.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
        )
        try:
            yield Started(process, log)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@dataclass
class Server(Started):
    """A UI that has loaded its code. Pages are at `{url}/locations/{location}/jobs/{job}` and so on."""

    url: str
    location: str = ""

    def graphql(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        with _DIRECT.open(request, timeout=60) as response:
            return json.load(response)["data"]

    def loaded_location(self):
        assert self.process.poll() is None, self.output
        with suppress(OSError):
            for entry in self.graphql(_LOCATIONS)["workspaceOrError"]["locationEntries"]:
                if found := entry["locationOrLoadError"]:
                    assert found["__typename"] == "RepositoryLocation", found
                    return entry["name"]
        return None


@contextmanager
def _serving(command, folder, env):
    port = free_port()
    with started([*command, "--port", port], folder, env) as running:
        server = Server(running.process, running.log, f"http://127.0.0.1:{port}")
        server.location = wait_for(server.loaded_location, pause=0.3)
        yield server


def gapfit_ui(folder, *arguments, env=None):
    """`with gapfit_ui(folder, "study.yaml") as server:`"""
    return _serving([*GAPFIT, "ui", *arguments], folder, env)


def dagster_dev(folder, *arguments, env=None):
    """`with dagster_dev(folder, "-w", "workspace.yaml") as server:`"""
    return _serving([sys.executable, "-m", "dagster", "dev", "--host", "127.0.0.1", *arguments], folder, env)


@contextmanager
def browser_page(width=1600, height=1000):
    """A Playwright page. Every request that is not to 127.0.0.1 is aborted, and no other name resolves."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"],
        )
        context = browser.new_context(viewport={"width": width, "height": height}, reduced_motion="reduce")
        context.set_default_timeout(90_000)
        context.route(re.compile(r"^(?!\w+://127\.0\.0\.1:\d+/)"), lambda route: route.abort())
        try:
            yield context.new_page()
        finally:
            browser.close()
