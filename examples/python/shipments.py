"""Produces, replays and consumes with psycopg 3: python examples/python/shipments.py [URL]"""

import sys

import psycopg

URL = sys.argv[1] if len(sys.argv) > 1 else "postgres://millrace@127.0.0.1:5492/millrace"

with psycopg.connect(URL, autocommit=True) as db:
    db.execute("DROP TOPIC IF EXISTS shipments CASCADE")
    db.execute("CREATE TOPIC shipments (city text)")
    db.execute("CREATE CONSUMER GROUP tracking ON shipments")

    for city in ("Oslo", "Lima", "Pune"):
        [(offset,)] = db.execute("INSERT INTO shipments VALUES (%s) RETURNING _offset", [city])
        print("produced", offset, city)

    for offset, city in db.execute("SELECT _offset, city FROM shipments AT OFFSET %s", [1]):
        print("replayed", offset, city)

    db.execute("DECLARE c CURSOR WITH HOLD FOR SELECT _offset, city FROM shipments AT GROUP tracking")
    # A service would go on after an empty batch.
    while batch := db.execute("FETCH 2 FROM c").fetchall():
        for offset, city in batch:
            print("consumed", offset, city)
        db.execute("ACK c")
