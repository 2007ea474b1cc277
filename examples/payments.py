"""Payments are produced once, however often they are sent, and applied once, however often they are fetched.

With psycopg 3 and a running node: python examples/payments.py [URL]
"""

import sys

import psycopg

URL = sys.argv[1] if len(sys.argv) > 1 else "postgres://millrace@127.0.0.1:5492/millrace"
PAYMENTS = 100

SETUP = """
DROP TABLE IF EXISTS card_payments, accounts CASCADE;
CREATE TOPIC card_payments (account bigint, cents bigint) WITH (partitions = 4, key = 'account');
CREATE TABLE accounts (id bigint PRIMARY KEY, cents bigint NOT NULL);
INSERT INTO accounts VALUES (0, 0), (1, 0), (2, 0), (3, 0);
CREATE CONSUMER GROUP ledger ON card_payments;
"""


def produce() -> None:
    with psycopg.connect(URL, autocommit=True) as db:
        db.execute("SET producer = 'till-1'")
        [(first,)] = db.execute("SELECT next_sequence FROM sys.producers WHERE name = 'till-1'")
        for number in range(PAYMENTS):
            # Sent twice, as after a lost answer. The repeat stores nothing.
            for _ in range(2):
                db.execute("INSERT INTO card_payments SEQUENCE %s VALUES (%s, 250)", (first + number, number % 4))


def consume(crash_in_batch: int | None = None) -> None:
    with psycopg.connect(URL, autocommit=True) as db:
        db.execute("DECLARE c CURSOR WITH HOLD FOR SELECT account, cents FROM card_payments AT GROUP ledger")
        batch = 0
        # An empty FETCH only says that this member has nothing now. A service would loop for ever.
        while db.execute("SELECT 1 FROM card_payments AT GROUP ledger PEEK LIMIT 1").fetchone():
            batch += 1
            with db.transaction():
                for account, cents in db.execute("FETCH 10 FROM c").fetchall():
                    db.execute("UPDATE accounts SET cents = cents + %s WHERE id = %s", (cents, account))
                db.execute("ACK c")
                if batch == crash_in_batch:
                    db.close()  # The updates and the ACK are lost together.
                    return


def main() -> None:
    with psycopg.connect(URL, autocommit=True) as db:
        db.execute(SETUP)
        produce()
        consume(crash_in_batch=3)
        consume()
        [(stored,)] = db.execute("SELECT count(*) FROM card_payments")
        [(cents,)] = db.execute("SELECT sum(cents) FROM accounts")
        print(f"{stored} payments stored, {cents} cents applied")


if __name__ == "__main__":
    main()
