import shutil
from collections.abc import Callable
from pathlib import Path

import pytest
from certificates import PASSWORD, secure_node
from programs import EXAMPLES, HERE, INSTALLED, debian, run
from scenarios import TYPES, Pair, check_shipments
from servers import Server

BUILT = INSTALLED / "java"


@pytest.fixture(scope="module", autouse=True)
def build() -> None:
    if not (shutil.which("mvn") and shutil.which("javac")):
        debian("maven", "default-jdk-headless")
    shutil.rmtree(BUILT, ignore_errors=True)
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
    places = [f"-Dmaven.repo.local={INSTALLED}/maven", f"-DoutputDirectory={BUILT}", f"-DmarkersDirectory={BUILT}"]
    run("mvn", "-q", "-B", *places, goal, cwd=HERE / "java")
    run("javac", "-cp", f"{BUILT}/*", "-d", BUILT, HERE / "java/Client.java", EXAMPLES / "java/Shipments.java")


def java(program: str, server: Server, *arguments: str, options: str = "") -> str:
    url = f"jdbc:postgresql://127.0.0.1:{server.port}/millrace?user=millrace&{options}"
    # The driver gives the session the JVM's zone.
    flags = ["-XX:TieredStopAtLevel=1", "-Duser.timezone=America/St_Johns", "-Dfile.encoding=UTF-8"]
    return run("java", *flags, "-cp", f"{BUILT}:{BUILT}/*", program, url, *arguments)


def scenario(name: str, options: str = "") -> Callable[[Server], list[str]]:
    return lambda server: java("Client", server, name, options=options).splitlines()


def table(server: Server, call: str) -> list[dict[str, str]]:
    names, *rows = (line.split("\t") for line in scenario(call)(server))
    return [dict(zip(names, row, strict=True)) for row in rows]


def test_the_example_produces_replays_and_consumes(server: Server) -> None:
    check_shipments(server, java("Shipments", server))


@pytest.mark.parametrize("options", ["prepareThreshold=5", "prepareThreshold=-1", "preferQueryMode=simple"])
def test_every_type_round_trips_ten_times(both: Pair, options: str) -> None:
    both.round_trip(scenario("types", options))


@pytest.mark.parametrize("options", ["reWriteBatchedInserts=false", "reWriteBatchedInserts=true"])
def test_a_batch_is_stored_whole_or_not_at_all(both: Pair, options: str) -> None:
    assert both.agree(scenario("batches", options))[1:] == ["23505", "count\tmin\tmax", "300\t300\trow 599"]


def test_verify_full_with_a_password(tmp_path: Path) -> None:
    with secure_node(tmp_path) as server:
        verified = f"sslmode=verify-full&sslrootcert={tmp_path}/ca.pem&channelBinding=require"
        assert len(scenario("pages", f"{verified}&password={PASSWORD}")(server)) == 1000
        with pytest.raises(AssertionError, match="password authentication failed"):
            scenario("pages", f"{verified}&password=wrong")(server)


def test_generated_keys(shop: Pair) -> None:
    assert shop.agree(scenario("keys")) == ["id\tname", "1\tshop", "2\tbank", "id", "3", "4"]


def test_a_fetch_size_pages_through_one_snapshot(server: Server) -> None:
    assert scenario("pages")(server) == [str(number) for number in range(1, 1001)]


def test_a_hikari_pool(shop: Pair) -> None:
    assert shop.agree(scenario("pool", "currentSchema=sales")) == ["true"] * 60 + ["count\tsum", "30\t870"]


@pytest.mark.parametrize(
    "call",
    [
        "server",
        "results",
        "getTables",
        "getColumns",
        "getColumnsInSchema",
        "getPrimaryKeys",
        "getBestRowIdentifier",
        "getImportedKeys",
        "getTablePrivileges",
        "getUDTs",
        "getProcedures",
    ],
)
def test_metadata(shop: Pair, call: str) -> None:
    shop.agree(scenario(call))


@pytest.mark.parametrize(
    ("call", "own"),
    [
        ("getIndexInfo", ["PAGES", "CARDINALITY"]),
        ("getUniqueIndexInfo", ["PAGES", "CARDINALITY"]),
        ("getFunctions", ["SPECIFIC_NAME", "REMARKS"]),
        ("getFunctionColumns", ["SPECIFIC_NAME"]),
    ],
)
def test_metadata_but_for_sizes_oids_and_comments_on_built_ins(shop: Pair, call: str, own: list[str]) -> None:
    shop.agree(lambda server: [{k: v for k, v in row.items() if k.upper() not in own} for row in table(server, call)])


def test_lists_databases_schemas_and_types(shop: Pair) -> None:
    assert {"TABLE_CAT": "millrace"} in table(shop.server, "getCatalogs")
    shop.agree(lambda server: [row for row in table(server, "getSchemas") if row["TABLE_SCHEM"] != "sys"])
    names = {name.split("(")[0].replace("char", "bpchar").replace("varbp", "var") for name in TYPES if "[" not in name}
    names |= {f"_{name}" for name in names}
    types = shop.agree(
        lambda s: {row["TYPE_NAME"]: row for row in table(s, "getTypeInfo") if row["TYPE_NAME"] in names}
    )
    assert set(types) == names
