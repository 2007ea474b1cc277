"""Copies a topic into another Postgres exactly once, by committing the offsets there with the rows. It needs no group.

With psycopg 3 and a running node: python examples/to_postgres.py POSTGRES_URL [URL]
It replaces the tables `copied_clicks` and `click_offsets` in that database.
"""

import sys
from typing import Any

import psycopg

SOURCE = """
DROP TOPIC IF EXISTS clicks;
CREATE TOPIC clicks (id bigint) WITH (partitions = 4, key = 'id');
INSERT INTO clicks SELECT * FROM generate_series(1, 1000);
"""
TARGET = """
DROP TABLE IF EXISTS copied_clicks, click_offsets;
CREATE TABLE copied_clicks (id bigint);
CREATE TABLE click_offsets (next bigint[] NOT NULL);
INSERT INTO click_offsets VALUES ('{0, 0, 0, 0}');
"""
READ = "SELECT _partition, _offset, id FROM clicks AT OFFSET %s::bigint[] WAIT '500ms' LIMIT 100"


def copy_batch(source: psycopg.Connection[Any], target: psycopg.Connection[Any]) -> int:
    """Runs in a transaction of `target`. The row lock makes a second copier wait, and then start where this ends."""
    [(offsets,)] = target.execute("SELECT next FROM click_offsets FOR UPDATE")
    rows = source.execute(READ, (offsets,)).fetchall()
    with target.cursor().copy("COPY copied_clicks FROM STDIN") as copy:
        for partition, offset, click in rows:
            copy.write_row((click,))
            offsets[partition] = offset + 1
    target.execute("UPDATE click_offsets SET next = %s", (offsets,))
    return len(rows)


def main(postgres: str, millrace: str = "postgres://millrace@127.0.0.1:5492/millrace") -> None:
    with psycopg.connect(millrace, autocommit=True) as source, psycopg.connect(postgres) as target:
        source.execute(SOURCE)
        target.execute(TARGET)
        target.commit()
        copy_batch(source, target)
        target.rollback()  # As in a crash: the rows and the offsets are lost together.
        while copy_batch(source, target):
            target.commit()
        [(rows, distinct)] = target.execute("SELECT count(*), count(DISTINCT id) FROM copied_clicks")
        print(f"{rows} rows copied, {distinct} distinct")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
