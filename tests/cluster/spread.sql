-- Each line is a query that must give the same on one node and on three, and then where it runs:
--   there STEP: every node scans, and the step is in a stage
--   here STEP: every node scans, and the step is on the query's node
--   held: every node scans, for a subquery whose plan EXPLAIN does not show
--   local: no other node scans

-- Those of the benchmark and of the flights example.
SELECT count(*), count(dep_delay), max(dep_delay), sum(distance) FROM flights -- there AggregateExec
SELECT origin, count(*) FROM flights GROUP BY 1 ORDER BY 1 -- there FinalPartitioned
SELECT carrier, avg(arr_delay)::numeric(9,4), sum(distance) FROM flights GROUP BY 1 ORDER BY 1 -- there SortExec
SELECT origin, dest, count(*) FROM flights WHERE dep_delay > 60 GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 10 -- there TopK
SELECT date_trunc('month', time_hour), count(*), max(air_time) FROM flights GROUP BY 1 ORDER BY 1 -- there FinalPartitioned
SELECT carrier, count(DISTINCT tailnum) FROM flights GROUP BY 1 ORDER BY 1 -- there FinalPartitioned
SELECT count(*), count(DISTINCT (_partition, _offset)), sum(distance) FROM flights -- there AggregateExec
SELECT max(n) FROM (SELECT count(DISTINCT _partition) AS n FROM flights GROUP BY flight) t -- there FinalPartitioned
SELECT date_trunc('day', time_hour), time_hour::date, count(*) FROM flights GROUP BY 1, 2 ORDER BY 1 -- there FinalPartitioned
SELECT count(*) FROM flights -- there AggregateExec

-- Types.
SELECT origin, sum(fare), avg(fare), min(fare), sum(fare / 7), stddev(distance) FROM flights GROUP BY 1 ORDER BY 1 -- there FinalPartitioned
SELECT layover, count(*), sum(layover), avg(layover), max(layover) FROM flights GROUP BY 1 ORDER BY 1 -- there FinalPartitioned
SELECT extra, count(*), sum((extra ->> 'gate')::int) FROM flights WHERE extra @> '{"crew": [1]}' GROUP BY 1 ORDER BY 1 -- there FinalPartitioned
SELECT tags, booking, sum(seats) FROM flights WHERE id % 7 = 0 GROUP BY 1, 2 ORDER BY 1, 2 -- there FinalPartitioned
SELECT * FROM flights WHERE id % 500 = 0 ORDER BY id -- there SortExec
SELECT id, (origin, fare), fare::float8 / 3, decode(md5(dest), 'hex'), time_hour::text FROM flights WHERE id % 999 = 0 ORDER BY 1 -- there SortExec
SELECT count(*) FROM flights WHERE layover > '1 month 1 day' AND fare BETWEEN 10 AND 900.5 AND time_hour < '2013-10-01' AND origin IN ('JFK', 'EWR', 'A', 'B') AND seats = 150 AND booking <> '00000000-0000-0000-0000-000000000000' -- there FilterExec
SELECT count(*) FROM flights WHERE tailnum IS NULL OR dest LIKE 'D1%' AND 100 / (dep_delay - 7) > 1 OR 'a long enough tag 2' = ANY (tags) -- there FilterExec
SELECT sum(CASE WHEN dep_delay > 0 THEN 1 ELSE coalesce(arr_delay, -1) END), bool_and(id > 0), count(*) FILTER (WHERE origin = 'JFK') FROM flights -- there AggregateExec
SELECT origin, md5(string_agg(dest, ',' ORDER BY id)), array_agg(DISTINCT carrier), percentile_cont(0.5) WITHIN GROUP (ORDER BY distance) FROM flights GROUP BY 1 ORDER BY 1 -- there FinalPartitioned
SELECT origin, carrier, grouping(origin), count(*) FROM flights GROUP BY ROLLUP (1, 2) ORDER BY 1, 2 -- there AggregateExec
SELECT tag, count(*) FROM flights, unnest(tags) tag GROUP BY 1 ORDER BY 1 -- there UnnestExec

-- DISTINCT, order and limits.
SELECT DISTINCT origin, dest FROM flights ORDER BY 2 DESC, 1 -- there FinalPartitioned
SELECT DISTINCT ON (dest) dest, id, fare FROM flights ORDER BY dest, fare DESC, id -- there SortExec
SELECT id, dep_delay FROM flights ORDER BY dep_delay DESC NULLS LAST, id LIMIT 7 OFFSET 40 -- there TopK
SELECT id FROM flights ORDER BY tailnum, id DESC LIMIT 20000 OFFSET 5900 -- there SortExec
SELECT count(*) FROM (SELECT id FROM flights WHERE id % 2 = 0 LIMIT 2900) t -- there FilterExec
SELECT origin FROM flights UNION SELECT code FROM carriers ORDER BY 1 -- there AggregateExec
SELECT carrier FROM flights EXCEPT SELECT code FROM carriers ORDER BY 1 -- there AggregateExec
SELECT origin, count(*) FROM flights GROUP BY 1 UNION ALL SELECT 'all', 0 ORDER BY 1 -- there FinalPartitioned

-- Joins.
SELECT name, count(*), sum(fare) FROM flights JOIN carriers ON code = carrier GROUP BY 1 ORDER BY 1 -- there HashJoinExec
SELECT name, count(*) FROM flights LEFT JOIN carriers ON code = carrier AND distance > 1000 GROUP BY 1 ORDER BY 1 -- there HashJoinExec
SELECT name, count(id) FROM carriers LEFT JOIN flights ON code = carrier GROUP BY 1 ORDER BY 1 -- there HashJoinExec
SELECT code, carrier, count(*) FROM carriers FULL JOIN flights ON code = carrier GROUP BY 1, 2 ORDER BY 1, 2 -- there HashJoinExec
SELECT a.origin, count(*), sum(b.fare) FROM flights a JOIN flights b ON b.id = a.id + 1 AND b.distance > a.distance GROUP BY 1 ORDER BY 1 -- there HashJoinExec
SELECT word, count(*) FROM flights JOIN (VALUES ('JFK', 'Kennedy'), ('EWR', 'Newark')) v (code, word) ON code = origin GROUP BY 1 ORDER BY 1 -- there HashJoinExec
SELECT g, count(id) FROM generate_series(1, 800, 50) g LEFT JOIN (SELECT id, flight, unnest(tags) FROM flights) f ON flight = g GROUP BY 1 ORDER BY 1 -- there mode=Partitioned
SELECT a.tag, count(*), sum(b.id) FROM (SELECT id, unnest(tags) AS tag FROM flights) a FULL JOIN (SELECT id, flight, unnest(tags) AS tag FROM flights) b ON a.id = b.flight AND a.tag = b.tag GROUP BY 1 ORDER BY 1 -- there mode=Partitioned
SELECT count(*), sum(b.id) FROM (SELECT flight, unnest(tags) FROM flights) a JOIN (SELECT id, unnest(tags) FROM flights) b ON a.flight = b.id AND a.flight + b.id > random() -- here FilterExec
SELECT count(*) FROM generate_series(5, 5) g JOIN (SELECT flight, unnest(tags) FROM flights) f ON flight = g -- there mode=Partitioned
SELECT name, count(*) FROM carriers JOIN flights ON carrier < code GROUP BY 1 ORDER BY 1 -- there NestedLoopJoinExec
SELECT count(*), sum(id) FROM flights JOIN carriers ON code = carrier WHERE code = 'UA' -- there FilterExec
SELECT count(*) FROM (SELECT id FROM flights ORDER BY fare, id LIMIT 10) a JOIN flights b USING (id) -- there HashJoinExec

-- Subqueries.
SELECT count(*) FROM flights WHERE distance > (SELECT avg(distance) FROM flights) -- there AggregateExec
SELECT code FROM carriers WHERE EXISTS (SELECT FROM flights WHERE carrier = code AND dep_delay > 170) ORDER BY 1 -- there JoinExec
SELECT count(*) FROM flights WHERE carrier NOT IN (SELECT code FROM carriers) -- there JoinExec
SELECT count(*) FROM flights WHERE flight IN (SELECT dep_delay FROM flights WHERE origin = 'JFK') -- there HashJoinExec
SELECT code, (SELECT max(fare) FROM flights WHERE carrier = code) FROM carriers ORDER BY 1 -- held
SELECT code, id FROM carriers, LATERAL (SELECT id FROM flights WHERE carrier = code ORDER BY fare DESC, id LIMIT 2) f ORDER BY 1, 2 -- held
WITH n AS (SELECT dest, count(*) AS c FROM flights GROUP BY 1) SELECT dest FROM n WHERE c = (SELECT min(c) FROM n) ORDER BY 1 -- held

-- Windows. DataFusion cannot encode one that has a FILTER or that it has reversed.
SELECT sum(id::int8 * r), sum(id * s) FROM (SELECT id, rank() OVER w AS r, sum(fare) OVER w AS s FROM flights WINDOW w AS (PARTITION BY dest ORDER BY distance)) t -- there WindowAggExec
SELECT sum(id::int8 * d) FROM (SELECT id, distance - lag(distance, 2, 5) OVER (PARTITION BY carrier ORDER BY id) AS d FROM flights) t -- there WindowAggExec
SELECT sum(id::int8 * c), max(m) FROM (SELECT id, count(*) OVER w AS c, sum(layover) OVER w AS m FROM flights WINDOW w AS (PARTITION BY flight ORDER BY time_hour RANGE '90 days' PRECEDING)) t -- there WindowAggExec
SELECT sum(id::int8 * c) FROM (SELECT id, count(*) FILTER (WHERE dep_delay > 0) OVER (PARTITION BY dest ORDER BY id) AS c FROM flights) t -- here WindowAggExec
SELECT sum(id::int8 * a), sum(id::int8 * b), sum(id::int8 * c) FROM (SELECT id, lag(distance) OVER (PARTITION BY dest ORDER BY id) AS a, lag(distance) OVER w AS b, nth_value(distance, 2) OVER w AS c FROM flights WINDOW w AS (PARTITION BY dest ORDER BY id DESC)) t -- here WindowAggExec
SELECT sum(id::int8 * c) FROM (SELECT id, sum(distance) OVER (PARTITION BY origin) AS c FROM flights WHERE origin = 'JFK') t -- there FilterExec
SELECT id, row_number() OVER (ORDER BY fare, id) FROM flights ORDER BY id LIMIT 20 -- here WindowAggExec
SELECT dest, n, rank() OVER (PARTITION BY origin ORDER BY n, dest) FROM (SELECT origin, dest, sum(distance) AS n FROM flights GROUP BY 1, 2) t ORDER BY origin, dest -- there WindowAggExec

-- What stays on the query's node.
SELECT origin || current_user, count(*) FROM flights WHERE distance > 500 GROUP BY 1 ORDER BY 1 -- here FinalPartitioned
SELECT dest, count(*) FROM flights GROUP BY 1 HAVING count(*) > random() ORDER BY 1 -- here FilterExec
SELECT count(*) FROM flights WHERE random() >= 0 -- local
SELECT relname, count(*) FROM flights JOIN pg_class ON relname = 'flights' AND length(relname) = flight GROUP BY 1 -- there JoinExec
WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT id + 1 FROM r JOIN flights ON id = n WHERE n < 4) SELECT sum(n) FROM r -- local
SELECT count(*), sum(distance) FROM flights AT OFFSET 0 -- local
SELECT upper(name) FROM carriers WHERE code IN ('UA', 'AA') ORDER BY 1 -- local
