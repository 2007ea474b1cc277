"""The two servers that are compared."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import servers
from servers import Server


@contextmanager
def both_servers(program: Path) -> Iterator[tuple[Server, Server]]:
    with tempfile.TemporaryDirectory(prefix="millrace-differential-") as directory:
        Path(directory).chmod(0o755)
        with servers.millrace(program, Path(directory, "ours")) as ours:
            with servers.postgres(Path(directory, "theirs"), "C.UTF-8") as theirs:
                yield ours, theirs
