-- The data source's settings.
SELECT current_setting('server_version_num')::int / 10000 AS major

-- no rows
SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'

-- The query builder's tables: those on the search path come first, under their bare names.
SELECT CASE WHEN quote_ident(table_schema) IN (
        SELECT CASE WHEN trim(path[n]) = '"$user"' THEN user ELSE trim(path[n]) END
        FROM string_to_array(current_setting('search_path'), ',') path,
            generate_series(1, array_upper(string_to_array(current_setting('search_path'), ','), 1)) AS n
    ) THEN quote_ident(table_name) ELSE quote_ident(table_schema) || '.' || quote_ident(table_name) END AS "table"
FROM information_schema.tables
WHERE quote_ident(table_schema) NOT IN ('information_schema', 'pg_catalog', 'sys')
ORDER BY CASE WHEN quote_ident(table_schema) IN (
        SELECT trim(path[n])
        FROM generate_series(array_lower(string_to_array(current_setting('search_path'), ','), 1), 2) AS n,
            string_to_array(current_setting('search_path'), ',') path
    ) THEN 0 ELSE 1 END, 1

-- The query builder's columns, for a name with a schema and for one without.
SELECT quote_ident(column_name) AS "column", data_type AS "type" FROM information_schema.columns
WHERE CASE WHEN array_length(parse_ident('shop.customers'), 1) = 2
    THEN table_schema = (parse_ident('shop.customers'))[1] AND quote_ident(table_name) = (parse_ident('shop.customers'))[2]
    ELSE false END
ORDER BY ordinal_position

SELECT quote_ident(column_name) AS "column", data_type AS "type" FROM information_schema.columns
WHERE CASE WHEN array_length(parse_ident('"Every Type"'), 1) = 2 THEN false
    ELSE quote_ident(table_name) = '"Every Type"' AND quote_ident(table_schema) IN (SELECT trim(unnest(string_to_array(current_setting('search_path'), ',')))) END
ORDER BY ordinal_position

-- $__timeGroupAlias and $__timeFilter.
SELECT floor(extract(epoch from placed)/86400)*86400 AS "time", status AS metric, avg(total), count(*)
FROM orders WHERE placed BETWEEN '2026-01-05T10:17:03.123Z' AND '2026-01-20T00:00:00Z'
GROUP BY 1, 2 ORDER BY 1, 2

-- An interval below a second, and one that Go prints with an exponent.
SELECT floor(extract(epoch from placed)/0.2)*0.2 AS fine, floor(extract(epoch from placed)/2.592e+06)*2.592e+06 AS coarse
FROM orders ORDER BY 1 LIMIT 5

-- $__time, $__timeEpoch, $__timeFrom and $__timeTo, with nanoseconds.
SELECT placed AS "time", extract(epoch from placed) AS seconds, weight FROM orders
WHERE placed >= '2026-03-01T00:00:00.123456789Z' AND placed < '2026-03-03T00:00:00Z' ORDER BY 1

-- $__unixEpochGroupAlias and $__unixEpochFilter.
SELECT floor((id)/60)*60 AS "time", max(weight) FROM orders WHERE id >= 100 AND id <= 1767225600 GROUP BY 1 ORDER BY 1

-- A rate, and a moving average.
SELECT placed AS "time",
    (id - lag(id) OVER (ORDER BY placed)) / extract(epoch from placed - lag(placed) OVER (ORDER BY placed)) AS rate,
    avg(weight) OVER (ORDER BY placed ROWS 4 PRECEDING) AS smooth
FROM orders WHERE status IN ('new', 'paid') ORDER BY 1 LIMIT 30

-- Gaps filled by hand.
SELECT slot AS "time", count(o.id)
FROM generate_series('2026-01-01T00:00:00Z'::timestamptz, '2026-01-02T00:00:00Z', '2 hours') AS slot
LEFT JOIN orders o ON date_bin('2 hours', o.placed, '2026-01-01T00:00:00Z') = slot GROUP BY 1 ORDER BY 1

-- A dashboard's variable.
SELECT DISTINCT name AS __text, id AS __value FROM shop.customers WHERE name ~* '^[a-z]' ORDER BY 2
