"""The two servers that are compared."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import servers
from servers import Server


@contextmanager
def both_servers(program: Path, spreads: bool = False) -> Iterator[tuple[Server, Server]]:
    """If it `spreads`, Millrace is three nodes, and runs every query that it can across them."""
    with tempfile.TemporaryDirectory(prefix="millrace-differential-") as directory, ExitStack() as stack:
        Path(directory).chmod(0o755)
        if spreads:
            node = stack.enter_context(servers.cluster(program, Path(directory, "ours"))).node(0)
            ours = replace(node, url=f"{node.url}?options=-c%20spread_min_bytes%3D0")
            assert ours.sql("SHOW spread_min_bytes") == [("0",)]
        else:
            ours = stack.enter_context(servers.millrace(program, Path(directory, "ours")))
        yield ours, stack.enter_context(servers.postgres(Path(directory, "theirs"), "C.UTF-8"))
