"""node-postgres."""

import shutil
from pathlib import Path

import pytest
from programs import EXAMPLES, HERE, INSTALLED, debian, run
from scenarios import Pair, check_shipments
from servers import Server

PACKAGES = INSTALLED / "node"


@pytest.fixture(scope="module", autouse=True)
def install() -> None:
    if not shutil.which("npm"):
        debian("npm")
    flags = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts", "--prefer-offline"]
    run("npm", "install", *flags, "--prefix", PACKAGES, "pg@8.23.1", "pg-cursor@2.22.1")


def node(script: Path, *arguments: str) -> str:
    return run("node", script, *arguments, env={"NODE_PATH": f"{PACKAGES}/node_modules", "TZ": "Asia/Kolkata"})


def scenario(server: Server, name: str) -> list[str]:
    return node(HERE / "node/client.js", server.url, name).splitlines()


def test_the_example_produces_replays_and_consumes(server: Server) -> None:
    check_shipments(server, node(EXAMPLES / "node/shipments.js", server.url))


def test_every_type_round_trips(both: Pair) -> None:
    both.round_trip(lambda server: scenario(server, "types"))


def test_binary_results(server: Server) -> None:
    assert scenario(server, "binary") == ['[{"a":12,"b":70000,"c":true,"d":"é","e":2.5}]']


def test_a_pool_writes_and_a_cursor_pages(server: Server) -> None:
    assert scenario(server, "pages") == ["20,21", "22,23", "24"]
