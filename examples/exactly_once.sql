-- A payment is produced once, however often it is sent, and applied once, however often it is read. With a node running:
--   psql postgres://millrace@127.0.0.1:5492/millrace -e -f examples/exactly_once.sql
\set ON_ERROR_STOP on

DROP TABLE IF EXISTS payments, processed, balances;
CREATE TOPIC payments (id text, account bigint, cents bigint) WITH (key = 'account');
CREATE TABLE processed (id text PRIMARY KEY) WITH (ttl = '24 hours');
CREATE TABLE balances (account bigint PRIMARY KEY, cents bigint NOT NULL CHECK (cents >= 0));
INSERT INTO balances VALUES (1, 0);

-- The producer names itself, and numbers its statements. A repeat stores nothing, and gets the same offset.
SET producer = 'checkout-1';
SELECT next_sequence FROM sys.producers WHERE name = 'checkout-1' \gset
INSERT INTO payments SEQUENCE :next_sequence VALUES ('pay-1', 1, 250) RETURNING _offset;
INSERT INTO payments SEQUENCE :next_sequence VALUES ('pay-1', 1, 250) RETURNING _offset;
RESET producer;

-- The consumer notes a payment's id in the transaction that applies it.
SELECT id, account, cents FROM payments AT OFFSET 0 \gset
BEGIN;
INSERT INTO processed VALUES (:'id') ON CONFLICT DO NOTHING;
UPDATE balances SET cents = cents + :cents WHERE account = :account;
COMMIT;

-- So the next time, INSERT 0 0 tells it to leave the balance alone.
INSERT INTO processed VALUES (:'id') ON CONFLICT DO NOTHING;

-- A table is also the stream of its changes.
SELECT _offset, * FROM balances AT OFFSET 0;
