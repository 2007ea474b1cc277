"""dbt builds the project in dbt/ on Millrace and on PostgreSQL, and must leave the same behind."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import answers
import pytest
from programs import run, venv
from servers import Server

MODELS = ("paid", "monthly", "best_month", "ledger")


@pytest.fixture(scope="session")
def program() -> Path:
    # dbt-core 1.12 downloads a parser from outside PyPI as it installs.
    return venv("dbt", "dbt-core==1.11.16", "dbt-postgres==1.11.0") / "dbt"


def build(program: Path, server: Server, project: Path) -> dict[str, Any]:
    def dbt(*command: str) -> str:
        env = {"DBT_PORT": str(server.port), "DO_NOT_TRACK": "1"}
        return run(program, *command, "--no-version-check", "--no-use-colors", cwd=project, env=env)

    shutil.copytree(Path(__file__).parent / "dbt", project)
    answers.stock(server)
    dbt("seed")
    assert "PASS=4 " in dbt("run")
    server.sql("INSERT INTO orders VALUES (501, 3, 'paid', 99999.99, 1, false, NULL, '2026-05-01Z')")
    # The second run swaps each view and table for a new one, under the views that read it, and appends to the ledger.
    assert "PASS=4 " in dbt("run")
    assert "PASS=4 " in dbt("test")
    dbt("docs", "generate")

    catalog = json.loads((project / "target/catalog.json").read_text())
    relations = "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = 'analytics'"
    return {
        "relations": sorted(server.sql(relations)),
        **{part: catalog[part] for part in ("nodes", "sources", "errors")},
        **{model: server.sql(f"SELECT * FROM analytics.{model} ORDER BY 1, 2") for model in MODELS},
    }


@pytest.mark.timeout(900)
def test_two_runs_leave_what_they_leave_in_postgres(
    program: Path, server: Server, postgres: Server, tmp_path: Path
) -> None:
    with ThreadPoolExecutor() as pool:
        expected = pool.submit(build, program, postgres, tmp_path / "theirs")
        built = build(program, server, tmp_path / "ours")
    for part, theirs in expected.result().items():
        assert built[part] == theirs, part
    assert server.sql("SELECT id FROM analytics.ledger WHERE NOT first_run") == [(501,)]
