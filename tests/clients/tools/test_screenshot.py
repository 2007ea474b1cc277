"""Remakes docs/console.png, from a minute of made-up orders. It runs only when named."""

import math
import random
import time

from browsers import chromium
from playwright.sync_api import expect
from programs import HERE
from servers import Server

SECONDS = 60


def test_the_picture_shows_a_hot_partition(server: Server) -> None:
    server.sql(
        "CREATE TOPIC orders (shop bigint NOT NULL, order_id bigint NOT NULL, cents bigint)"
        " WITH (partitions = 8, key = 'shop', retention = '7 days')"
    )
    insert = "INSERT INTO orders SELECT CASE WHEN n <= %s THEN 7 ELSE n END, n, n * 7 FROM generate_series(1, %s) n"
    with chromium() as browser, server.connect() as connection:
        page = browser.new_page(viewport={"width": 1200, "height": 760})
        page.goto(f"{server.console}#/topics/public/orders")
        chance, start = random.Random(1), time.monotonic()
        while (elapsed := time.monotonic() - start) < SECONDS:
            # One shop has a sale.
            sale = int(260 / (1 + math.exp((22 - elapsed) / 2)))
            connection.execute(insert, (sale, sale + chance.randint(150, 250)))
            page.wait_for_timeout(100)
        expect(page.get_by_text("is hot")).to_be_visible()
        page.screenshot(path=HERE.parent.parent / "docs" / "console.png")
