-- A tour of Millrace. With a node running:
--   psql postgres://millrace@127.0.0.1:5492/millrace -e -f examples/tour.sql
\set ON_ERROR_STOP on

-- A topic is a table. Rows with the same key go to the same partition, in order.
DROP TOPIC IF EXISTS orders;
CREATE TOPIC orders (
    order_id bigint NOT NULL,
    status   text DEFAULT 'new',
    cents    bigint CHECK (cents >= 0)
) WITH (partitions = 4, key = 'order_id', retention = '7 days');

-- INSERT and COPY produce. Each statement is atomic, and on disk when it returns.
INSERT INTO orders (order_id, cents) VALUES (42, 999) RETURNING _partition, _offset;
INSERT INTO orders SELECT g, 'paid', g * 100 FROM generate_series(1, 1000) g;
COPY orders FROM STDIN (FORMAT csv);
42,paid,999
42,shipped,999
\.

-- So is a transaction, across partitions and topics.
BEGIN;
INSERT INTO orders VALUES (7, 'refunded', 700);
SAVEPOINT second_thoughts;
INSERT INTO orders VALUES (8, 'refunded', 800);
ROLLBACK TO second_thoughts;
COMMIT;

-- AT replays: from an offset, from the end, or from a time.
SELECT _partition, _offset, * FROM orders AT OFFSET 0 WHERE order_id = 42;
SELECT _partition, _offset, * FROM orders AT OFFSET -1;
SELECT count(*) FROM orders AT TIMESTAMP now() - interval '1 hour';

-- WAIT is a long poll. Nothing arrives here, so it gives no rows after a fifth of a second.
SELECT * FROM orders AT LATEST WAIT '200ms' LIMIT 500;

-- Closed segments turn into Parquet by themselves. CHECKPOINT does it now.
CHECKPOINT;
SELECT partition, rows, format, location FROM sys.segments WHERE topic = 'orders' AND format = 'parquet';

-- Columns can change, and a query sees all history and the newest row as one table.
ALTER TOPIC orders ADD COLUMN channel text DEFAULT 'shop';
INSERT INTO orders VALUES (1001, 'new', 2500, 'web');
SELECT status, channel, count(*), sum(cents) FROM orders GROUP BY 1, 2 ORDER BY 1, 2;
