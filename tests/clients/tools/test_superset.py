"""Superset connects, lists a topic and draws it in Chromium. It takes minutes to install, so it runs only when named.

The screenshot is left in superset.png, among the installed clients.
"""

import json
import os
import secrets
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import answers
import pytest
from browsers import chromium
from playwright.sync_api import Page, expect
from programs import INSTALLED, run, venv
from servers import Server

# Superset leaves out two packages that it imports, and does not start with the newest Flask-Caching.
PACKAGES = ("apache-superset==6.1.0", "rich", "cachetools", "flask-caching==2.3.1", "psycopg2-binary")
PASSWORD = secrets.token_hex()
CHART = {
    "viz_type": "echarts_timeseries_line",
    "x_axis": "placed",
    "time_grain_sqla": "P1W",
    "metrics": [{"expressionType": "SIMPLE", "aggregate": "SUM", "column": {"column_name": "total"}, "label": "total"}],
    "groupby": ["status"],
    "adhoc_filters": [
        {
            "expressionType": "SIMPLE",
            "clause": "WHERE",
            "subject": "placed",
            "operator": "TEMPORAL_RANGE",
            "comparator": "2025-12-29 : 2026-04-06",
        },
        {"expressionType": "SIMPLE", "clause": "WHERE", "subject": "status", "operator": "IS NOT NULL"},
    ],
}


@pytest.fixture
def superset(tmp_path: Path) -> Iterator[str]:
    programs = venv("superset", *PACKAGES)
    env = {
        "SUPERSET_HOME": str(tmp_path / "superset"),
        "SUPERSET_CONFIG_PATH": str(Path(__file__).with_name("superset_config.py")),
        "SUPERSET_SECRET_KEY": secrets.token_hex(),
    }
    admin = f"--username admin --firstname Test --lastname Admin --email admin@example.com --password {PASSWORD}"
    for command in ("db upgrade", f"fab create-admin {admin}", "init"):
        run(programs / "superset", *command.split(), env=env)
    # Requests wait in the socket's queue until the server is up.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        flags = ["--bind", f"fd://{listener.fileno()}", "--threads", "4", "--timeout", "300"]
        serve = [str(programs / "gunicorn"), *flags, "superset.app:create_app()"]
        with subprocess.Popen(serve, env=os.environ | env, pass_fds=[listener.fileno()]) as process:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            process.terminate()


@pytest.fixture
def page(superset: str) -> Iterator[Page]:
    with chromium() as browser:
        context = browser.new_context(base_url=superset, viewport={"width": 1280, "height": 720})
        context.set_default_timeout(180_000)
        page = context.new_page()
        page.goto("/login/")
        page.fill("#username", "admin")
        page.fill("#password", PASSWORD)
        page.press("#password", "Enter")
        page.wait_for_url("**/welcome/")
        yield page


def api(page: Page, path: str, **body: object) -> Any:
    token = page.request.get("/api/v1/security/csrf_token/").json()["result"]
    url = f"/api/v1/{path}"
    response = page.request.post(url, data=body, headers={"X-CSRFToken": token}) if body else page.request.get(url)
    assert response.ok, response.text()
    return response.json()


@pytest.mark.timeout(600)
def test_it_lists_a_topic_and_draws_it_over_time(server: Server, postgres: Server, page: Page) -> None:
    answers.stock(server, postgres)
    databases = []
    for name, each in (("Millrace", server), ("Reference", postgres)):
        connection = {"database_name": name, "sqlalchemy_uri": each.url.replace("postgres:", "postgresql:")}
        api(page, "database/test_connection/", **connection)
        databases.append(api(page, "database/", **connection)["id"])
    database = databases[0]

    assert {"public", "shop"} <= set(api(page, f"database/{database}/schemas/")["result"])
    for schema, names in (("public", ["Every Type", "orders"]), ("shop", ["customers", "paid_orders"])):
        listed = api(page, f"database/{database}/tables/?q=(schema_name:{schema})")["result"]
        assert sorted(table["value"] for table in listed) == names
        for name in names:
            described = f"table_metadata/?schema={schema}&name={name}"
            ours, theirs = (api(page, f"database/{each}/{described}") for each in databases)
            assert ours == theirs

    lab = api(page, "sqllab/execute/", database_id=database, schema="shop", sql="SELECT max(id) FROM customers")
    assert lab["data"] == [{"max": 4}]

    dataset = api(page, "dataset/", database=database, schema="public", table_name="orders")["id"]
    source = {"datasource_id": dataset, "datasource_type": "table"}
    params = json.dumps({**CHART, "datasource": f"{dataset}__table"})
    chart = api(page, "chart/", slice_name="Orders by week", viz_type=CHART["viz_type"], params=params, **source)["id"]
    with page.expect_response("**/api/v1/chart/data*") as drawn:
        page.goto(f"/explore/?slice_id={chart}")
    assert drawn.value.ok, drawn.value.text()
    weeks = drawn.value.json()["result"][0]["data"]
    points = {(week["placed"], line): total for week in weeks for line, total in week.items() if line != "placed"}
    expected = postgres.sql(
        "SELECT extract(epoch FROM date_trunc('week', placed))::float8 * 1000, status, sum(total)::float8 FROM orders "
        "WHERE placed >= '2025-12-29' AND placed < '2026-04-06' AND status IS NOT NULL GROUP BY 1, 2"
    )
    assert points == {(week, status): total for week, status, total in expected}

    expect(page.locator(".chart-container canvas")).to_be_visible(timeout=120_000)
    # The lines are drawn in an animation.
    page.wait_for_timeout(3000)
    page.screenshot(path=INSTALLED / "superset.png")
