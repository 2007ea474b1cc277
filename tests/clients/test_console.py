"""The web console, in headless Chromium."""

import re
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browsers import REBOUND, chromium
from playwright.sync_api import Browser, Locator, Page, expect
from servers import Server

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(request: pytest.FixtureRequest) -> Iterator[Browser]:
    if request.config.getoption("--postgres"):
        pytest.skip("PostgreSQL has no console")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser: Browser, server: Server) -> Iterator[Page]:
    """It fails the test at any uncaught error, or anything that the page's own policy had to block."""
    faults: list[str] = []
    with browser.new_context(base_url=server.console) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: faults.append(line.text) if "Content Security Policy" in line.text else None)
        yield page
    assert faults == []


def rows(page: Page, table: str) -> Locator:
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")


def offsets(page: Page) -> Locator:
    return rows(page, "Rows").locator("td:first-child")


def numbers(start: int, end: int) -> list[str]:
    return [str(number) for number in range(start, end)]


def click(page: Page, name: str) -> None:
    page.get_by_role("link", name=name, exact=True).or_(page.get_by_role("button", name=name, exact=True)).first.click()


def run(page: Page, sql: str) -> Locator:
    page.get_by_role("textbox", name="SQL").fill(sql)
    page.keyboard.press("Control+Enter")
    return page.locator("#results")


def log_in(page: Page, role: str, password: str) -> None:
    page.get_by_label("Role").fill(role)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


def test_a_hot_partition_is_named_among_a_thousand(server: Server, page: Page) -> None:
    page.goto("/")
    expect(page.get_by_text("There are no topics")).to_be_visible()
    server.sql("CREATE TOPIC wide (id bigint NOT NULL, note text DEFAULT 'x') WITH (partitions = 1100)")
    expect(rows(page, "Topics")).to_contain_text("1,100")
    server.sql("INSERT INTO wide (_partition, id) SELECT least(n, 1077), n FROM generate_series(1070, 1500) n")
    expect(rows(page, "Topics")).to_contain_text("partition 1077 is hot")
    click(page, "wide")
    expect(page.get_by_text("Partition 1077 is hot")).to_be_visible()
    expect(page.locator(".bar.hot title")).to_contain_text("Partition 1077")
    expect(rows(page, "Columns")).to_have_text(["idbigint NOT NULL", "notetext'x'::text"])
    expect(rows(page, "Options").first).to_have_text("partitions1100")
    expect(rows(page, "Partitions")).to_have_count(50)
    click(page, "End offset")
    expect(rows(page, "Partitions").first).to_contain_text("1077")
    page.get_by_label("Filter partitions").fill("1099")
    expect(rows(page, "Partitions")).to_have_count(1)
    click(page, "Nodes")
    expect(rows(page, "Nodes")).to_have_text(re.compile("1alivecontroller.*1,1001,1000"))


def test_rows_are_paged_and_the_tail_misses_none(server: Server, page: Page) -> None:
    def produce(count: int) -> None:
        server.sql(f"INSERT INTO t (_partition, n) SELECT 1, n FROM generate_series(1, {count}) n")

    server.sql("CREATE TOPIC t (n int) WITH (partitions = 2)")
    produce(120)
    page.goto("/#/topics/public/t/rows?partition=1&offset=10")
    expect(offsets(page)).to_have_text(numbers(10, 60))
    for button, start in [("Next", 60), ("Previous", 10), ("Earliest", 0), ("Newest", 70), ("Live tail", 70)]:
        click(page, button)
        expect(offsets(page)).to_have_text(numbers(start, start + 50))
    expect(page.get_by_text("live", exact=True)).to_be_visible()

    page.context.set_offline(True)
    expect(page.get_by_text("trying again")).to_be_visible()
    produce(1200)
    page.context.set_offline(False)
    expect(offsets(page)).to_have_text(numbers(820, 1320))
    expect(page.get_by_role("link", name="750 earlier rows")).to_have_attribute("href", re.compile("offset=70$"))

    server.sql("DROP TOPIC t; CREATE TOPIC t (n int) WITH (partitions = 2)")
    expect(page.get_by_text("The topic was replaced")).to_be_visible()
    produce(5)
    server.sql("TRUNCATE t")
    page.get_by_label("Offset").fill("2")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("the earliest offset is 5")


def test_a_group_is_warned_of_before_and_after_its_rows_expire(server: Server, page: Page) -> None:
    server.sql(
        "CREATE TOPIC brief (n int) WITH (retention = '2 seconds'); CREATE CONSUMER GROUP slow ON brief;"
        "CREATE TOPIC long (n int) WITH (retention = '7 days'); CREATE CONSUMER GROUP calm ON long"
    )
    server.sql("INSERT INTO brief VALUES (1), (2), (3); INSERT INTO long VALUES (1)")
    page.goto("/#/groups")
    expect(page.locator(".banner")).to_have_text(re.compile("^slow: .*expire[^:]*$"))
    expect(rows(page, "Groups").first).not_to_contain_text("expire")
    click(page, "slow")
    server.sql("TRUNCATE brief")
    expect(page.get_by_role("alert")).to_have_text("brief, partition 0: 3 offsets expired unread.")
    expect(page.get_by_role("img", name="Lag over time").locator(".line")).to_have_attribute("d", re.compile("L"))


def test_odd_names_work_and_stored_markup_shows_as_text(server: Server, page: Page) -> None:
    schema, name = 'a "b".c', f"{MARKUP}/?#%'"
    source = f'"a ""b"".c"."{MARKUP}/?#%\'"'
    server.sql(
        f'CREATE SCHEMA "a ""b"".c"; CREATE TOPIC {source} ("{MARKUP}" text); CREATE TOPIC numbers (n int);'
        f'CREATE TOPIC "a ""b"".c.{MARKUP}/?#%\'" (twin int) WITH (partitions = 3)'
    )
    statement = f'INSERT INTO numbers SELECT "{MARKUP}"::int FROM {source}'
    server.sql(f"CREATE SINK \"{MARKUP}\" FROM {source} WITH (dead_letter = 'dead') AS {statement}")
    server.sql(f"CREATE SINK strict FROM {source} AS {statement}")
    server.sql(f"INSERT INTO {source} VALUES ('7'), ('{MARKUP}')")

    def shows(where: Locator, text: str) -> None:
        expect(where).to_contain_text(text)
        expect(page.locator("main img")).to_have_count(0)

    page.goto("/#/sinks")
    shows(rows(page, "Sinks").filter(has_text="failed"), MARKUP)
    click(page, MARKUP)
    shows(rows(page, "Dead letters"), f'22P02invalid input syntax for type integer: "{MARKUP}"')
    click(page, "0 / 1")
    shows(rows(page, "Rows"), MARKUP)
    click(page, f"{schema}.{name}")
    shows(rows(page, "Columns"), MARKUP)
    expect(rows(page, "Partitions")).to_have_count(1)
    click(page, "Groups")
    click(page, MARKUP)
    shows(rows(page, "Partitions"), name)
    click(page, "SQL")
    shows(run(page, f"SELECT '{MARKUP}'::int"), f'22P02 invalid input syntax for type integer: "{MARKUP}"')


def test_the_sql_box_says_what_happened(server: Server, page: Page) -> None:
    page.goto("/#/sql")
    results = run(page, "DROP TOPIC IF EXISTS t; CREATE TOPIC t (n int); SELECT NULL, 'NULL', 9007199254740993, 1.10")
    expect(results.locator(".summary")).to_have_text(["DROP TOPIC", "CREATE TOPIC", "SELECT 1"])
    expect(results.locator("td")).to_have_text(["NULL", "NULL", "9007199254740993", "1.10"])
    expect(results.locator(".null")).to_have_count(1)
    expect(results).to_contain_text("does not exist, skipping")
    expect(run(page, "COPY t FROM STDIN")).to_contain_text(re.compile("ERROR 0A000.*Hint: Use SELECT"))
    expect(run(page, "BEGIN; INSERT INTO t VALUES (1)")).to_contain_text("left open, so it was rolled back")
    expect(run(page, "TABLE t; SELECT generate_series(1, 1001)")).to_contain_text("Only 1,000 of its 1,001 rows")

    run(page, "INSERT INTO t VALUES (2); SELECT * FROM t AT LATEST FOLLOW")
    click(page, "Nodes")
    click(page, "SQL")
    click(page, "Cancel")
    expect(results).to_contain_text("ERROR 57014")
    assert server.sql("TABLE t") == []


def test_a_role_sees_and_does_only_what_it_was_granted(server: Server, page: Page) -> None:
    server.sql(
        "CREATE TOPIC open (n int); CREATE TOPIC inbox (n int); CREATE TOPIC secret (n int);"
        "CREATE CONSUMER GROUP hidden ON secret; CREATE ROLE bi LOGIN PASSWORD 'one';"
        "GRANT SELECT ON open TO bi; GRANT INSERT ON inbox TO bi"
    )
    with server.connect() as superuser:
        superuser.execute("ALTER ROLE millrace PASSWORD 'two'")
        page.goto("/#/topics")
        log_in(page, "bi", "two")
        expect(page.get_by_role("alert")).to_contain_text("28P01")
        log_in(page, "bi", "one")
        expect(rows(page, "Topics").get_by_role("link")).to_have_text(["inbox", "open"])
        for address, text in [
            ("topics/public/open/rows", "This partition has no rows"),
            ("topics/public/inbox/rows", "42501"),
            ("topics/public/secret", "no such topic"),
            ("groups", "no consumer groups"),
            ("sinks", "no sinks"),
            ("sql", "Ctrl+Enter"),
        ]:
            page.goto(f"/#/{address}")
            expect(page.locator("main")).to_contain_text(text)
        expect(run(page, "TABLE secret")).to_contain_text("42501")

        superuser.execute("ALTER ROLE bi PASSWORD 'three'")
        click(page, "Nodes")
        log_in(page, "bi", "three")
        expect(rows(page, "Nodes")).to_have_count(1)
        click(page, "Log out")
        expect(page.get_by_label("Password")).to_be_visible()
        assert page.evaluate("localStorage.length") == 0 and page.context.cookies() == []


class Blank(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<body>Another site</body>")


@pytest.fixture
def other_site() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as site:
        threading.Thread(target=site.serve_forever).start()
        yield f"http://127.0.0.1:{site.server_port}/"
        site.shutdown()


# It is even given the token, which it has no way to get.
DRIVE = """async ([base, token]) => {
    const body = JSON.stringify({ sql: 'DROP TOPIC t CASCADE' });
    const headers = { 'X-Millrace-Console': '1', Authorization: `Bearer ${token}` };
    const attempt = (path, options) => fetch(base + path, { method: 'POST', credentials: 'include', ...options })
        .then((response) => response.status, () => 'blocked');
    return [
        await attempt('api/login', { body: '{"user":"millrace"}' }),
        await attempt('api/sql', { body, headers }),
        await attempt('api/sql', { body, headers, mode: 'no-cors' }),
    ];
}"""


def test_another_site_cannot_drive_the_console(server: Server, page: Page, other_site: str) -> None:
    server.sql("CREATE TOPIC t (n int); CREATE SEQUENCE s; CREATE VIEW v AS SELECT nextval('s')")
    page.goto("/")
    expect(rows(page, "Topics")).to_have_count(1)
    token = page.evaluate("JSON.parse(localStorage['millrace-login']).token")

    other = page.context.new_page()
    other.goto(other_site)
    assert other.evaluate("localStorage.length") == 0
    assert other.evaluate(DRIVE, [server.console, token]) == ["blocked"] * 3
    other.set_content(f"<iframe src='{server.console}'></iframe>")
    assert other.frames[1].url.startswith("chrome-error:")
    other.set_content(f"<form method=post enctype=text/plain action='{server.console}api/login'><button>Go</button>")
    click(other, "Go")
    expect(other.locator("body")).to_contain_text("the console answers only its own pages")

    other.goto(server.console.replace("127.0.0.1", REBOUND))
    expect(other.get_by_role("alert")).to_contain_text("--http-tls")
    expect(other.get_by_label("Password")).to_have_count(0)
    assert other.evaluate(DRIVE, ["/", token]) == [403] * 3

    for address, text in [
        ("topics/public/v/rows", "no such topic"),
        ("topics/public/t/rows?offset=0;DROP TOPIC t", "whole numbers"),
        ('topics/public/t";DROP TOPIC t;--/rows', "no such topic"),
        ("sql?sql=DROP TOPIC t", "Ctrl+Enter"),
    ]:
        page.goto(f"/#/{address}")
        expect(page.locator("main")).to_contain_text(text)
    expect(page.get_by_role("textbox", name="SQL")).to_be_empty()
    assert server.sql("SELECT count(*), nextval('s') FROM t") == [(0, 1)]
