"""A mail that fails goes to a retry topic, then to a slower one, then to the dead letters, which are redriven.

With psycopg 3 and a running node: python examples/retries.py [URL]
"""

import sys
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg.sql import SQL, Identifier

URL = sys.argv[1] if len(sys.argv) > 1 else "postgres://millrace@127.0.0.1:5492/millrace"

SETUP = """
DROP TOPIC IF EXISTS mail, mail_soon, mail_later, mail_dead CASCADE;
CREATE TOPIC mail (id int, attempts int);
CREATE TOPIC mail_soon (id int, attempts int);
CREATE TOPIC mail_later (id int, attempts int);
CREATE TOPIC mail_dead (id int, attempts int);
CREATE CONSUMER GROUP mail ON mail;
CREATE CONSUMER GROUP mail_soon ON mail_soon WITH (delay = '500 milliseconds');
CREATE CONSUMER GROUP mail_later ON mail_later WITH (delay = '1 second');
CREATE CONSUMER GROUP mail_dead ON mail_dead;
INSERT INTO mail SELECT id, 0 FROM generate_series(0, 19) AS ids (id);
"""


def drain(db: psycopg.Connection[Any], topic: str, handle: Callable[[int, int], bool], otherwise: str) -> int:
    """Empties the topic's backlog, and moves what `handle` refuses to `otherwise`. Returns how many it handled."""
    source, handled = SQL("{0} AT GROUP {0}").format(Identifier(topic)), 0
    db.execute(SQL("DECLARE c CURSOR WITH HOLD FOR SELECT id, attempts FROM {}").format(source))
    while db.execute(SQL("SELECT 1 FROM {} PEEK LIMIT 1").format(source)).fetchone():
        # The move and the ACK commit together, so a mail waits in exactly one topic.
        with db.transaction():
            for mail, attempts in db.execute("FETCH 100 FROM c").fetchall():
                if handle(mail, attempts):
                    handled += 1
                else:
                    move = SQL("INSERT INTO {} VALUES (%s, %s)").format(Identifier(otherwise))
                    db.execute(move, (mail, attempts + 1))
            db.execute("ACK c")
    db.execute("CLOSE c")
    return handled


def send(mail: int, attempts: int) -> bool:
    """Stands in for a mail server, which refuses each mail up to three times."""
    return attempts >= mail % 4


def main() -> None:
    with psycopg.connect(URL, autocommit=True) as db:
        db.execute(SETUP)
        # A service would run these side by side, each on its own connection.
        stages = [("mail", "mail_soon"), ("mail_soon", "mail_later"), ("mail_later", "mail_dead")]
        sent = [drain(db, topic, send, otherwise) for topic, otherwise in stages]
        # The redrive: its group remembers which dead letters have gone back.
        drain(db, "mail_dead", lambda mail, attempts: False, "mail")
        redriven = drain(db, "mail", send, "mail_soon")
        print(f"{sent[0]} sent at once, {sum(sent[1:])} on a retry, {redriven} after the redrive")


if __name__ == "__main__":
    main()
