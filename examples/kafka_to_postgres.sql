-- Kafka -> topic -> SQL sink -> Postgres: each customer's total, kept current in a Postgres table, with every order
-- counted once. Put in the addresses of your own servers, then:
--
--   psql postgres://millrace@localhost:5492/millrace -f examples/kafka_to_postgres.sql
--   echo '{"id": 1, "customer": "ada", "cents": 250}' |
--     kafka-console-producer.sh --bootstrap-server localhost:9092 --topic orders

CREATE TOPIC orders (id bigint NOT NULL, customer text NOT NULL, cents bigint NOT NULL) WITH (partitions = 4);

CREATE SOURCE from_kafka INTO orders FROM kafka
WITH (brokers = 'localhost:9092', topic = 'orders', dead_letter = 'orders_dead');

CREATE TABLE totals (customer text PRIMARY KEY, orders bigint, cents bigint);

CREATE SINK add_up FROM orders
AS INSERT INTO totals SELECT customer, count(*), sum(cents) FROM orders GROUP BY 1
   ON CONFLICT (customer) DO UPDATE SET orders = totals.orders + excluded.orders, cents = totals.cents + excluded.cents;

CREATE SINK to_postgres FROM totals INTO postgres WITH (url = 'postgres://shop@localhost/shop', table = 'totals');
