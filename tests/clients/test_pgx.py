import shutil

import pytest
from programs import EXAMPLES, HERE, INSTALLED, run
from scenarios import Pair, check_shipments
from servers import Server

SOURCES = {"example": EXAMPLES / "go/main.go", "client": HERE / "go/client.go"}
BUILT = INSTALLED / "go"


@pytest.fixture(scope="module", autouse=True)
def build() -> None:
    assert shutil.which("go"), "install Go: Debian's is older than examples/go/go.mod asks for"
    for name, source in SOURCES.items():
        run("go", "build", "-o", BUILT / name, source, cwd=EXAMPLES / "go")


def test_the_go_code_passes_vet_and_gofmt() -> None:
    for source in SOURCES.values():
        run("go", "vet", source, cwd=EXAMPLES / "go")
        assert run("gofmt", "-d", source) == ""


def test_the_example_produces_replays_and_consumes(server: Server) -> None:
    check_shipments(server, run(BUILT / "example", server.url))


@pytest.mark.parametrize(
    ("mode", "write"),
    [("cache_statement", "values"), ("describe_exec", "copy"), ("exec", "text"), ("simple_protocol", "text")],
)
def test_every_type_round_trips(both: Pair, mode: str, write: str) -> None:
    both.round_trip(
        lambda server: run(BUILT / "client", f"{server.url}?default_query_exec_mode={mode}", write).splitlines()
    )


def test_a_batch_is_stored_whole_or_not_at_all(server: Server) -> None:
    assert run(BUILT / "client", server.url, "batches").splitlines() == ["23505", "[map[count:100 min:100]]"]
