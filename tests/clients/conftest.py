"""Each test gets an empty node, and may ask for an empty PostgreSQL database to compare it with.

On both, the user and the database are named millrace.
"""

import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import servers
from servers import Server

pytest.register_assert_rewrite("scenarios")
from scenarios import SHOP, Pair  # noqa: E402

# These run only when named.
collect_ignore = ["tools/test_screenshot.py", "tools/test_superset.py"]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--postgres", action="store_true", help="test PostgreSQL in place of Millrace")


@contextmanager
def postgres_instance() -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as scratch:
        # Under root, Postgres runs as its own user.
        os.chmod(scratch, 0o711)
        with servers.postgres(Path(scratch) / "data") as instance:
            instance.sql("CREATE ROLE millrace SUPERUSER LOGIN CREATEDB CREATEROLE REPLICATION BYPASSRLS")
            instance.psql("ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()")
            yield instance


def empty_database(instance: Server) -> Server:
    instance.sql("DROP DATABASE IF EXISTS millrace WITH (FORCE)")
    instance.sql("CREATE DATABASE millrace OWNER millrace")
    return replace(instance, url=f"postgres://millrace@127.0.0.1:{instance.port}/millrace")


@pytest.fixture(scope="session")
def reference() -> Iterator[Server]:
    with postgres_instance() as instance:
        yield instance


@pytest.fixture(scope="session")
def stand_in() -> Iterator[Server]:
    with postgres_instance() as instance:
        yield instance


@pytest.fixture
def postgres(reference: Server) -> Server:
    return empty_database(reference)


@pytest.fixture
def server(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Server]:
    if request.config.getoption("--postgres"):
        yield empty_database(request.getfixturevalue("stand_in"))
    else:
        with servers.millrace_process(
            Path(os.environ["CLIENTS_SERVER"]), tmp_path / "node", end=signal.SIGKILL
        ) as node:
            yield node


@pytest.fixture
def both(server: Server, postgres: Server) -> Pair:
    return Pair(server, postgres)


@pytest.fixture
def shop(both: Pair) -> Pair:
    both.sql(SHOP)
    return both
