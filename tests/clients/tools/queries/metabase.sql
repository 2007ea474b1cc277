-- Connecting.
SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ UNCOMMITTED;
SET extra_float_digits = 3; SET application_name = 'Metabase'; SHOW timezone

-- Sync: tables, with their comments and an estimate of their rows.
-- equal: schema, name, kind, description
SELECT s.nspname AS "schema", r.relname AS "name",
    CASE r.relkind WHEN 'r' THEN 'TABLE' WHEN 'v' THEN 'VIEW' ELSE NULL END AS kind,
    note.description, NULLIF(usage.n_live_tup, 0) AS estimate
FROM pg_catalog.pg_class AS r
INNER JOIN pg_catalog.pg_namespace AS s ON s.oid = r.relnamespace
LEFT JOIN pg_catalog.pg_description AS note
    ON note.objoid = r.oid AND note.objsubid = 0 AND note.classoid = 'pg_class'::regclass
LEFT JOIN pg_stat_user_tables AS usage ON usage.schemaname = s.nspname AND usage.relname = r.relname
WHERE r.relkind IN ('r', 'p', 'v', 'f', 'm') AND s.nspname !~ '^pg_' AND s.nspname IN ('public', 'shop')
ORDER BY kind, "schema", "name"

-- Sync: what the user may do, by quoted name, under aliases that are keywords.
WITH relations AS (
    SELECT schemaname, tablename AS relation FROM pg_catalog.pg_tables
    UNION SELECT schemaname, viewname FROM pg_catalog.pg_views
    UNION SELECT schemaname, matviewname FROM pg_catalog.pg_matviews
), named AS (
    SELECT *, '"' || replace(schemaname, '"', '""') || '"."' || replace(relation, '"', '""') || '"' AS quoted FROM relations
)
SELECT NULL AS role, schemaname AS schema, relation AS table,
    pg_catalog.has_any_column_privilege(current_user, quoted, 'select') AS select,
    pg_catalog.has_table_privilege(current_user, quoted, 'insert') AS insert
FROM named
WHERE schemaname IN ('public', 'shop') AND pg_catalog.has_schema_privilege(current_user, schemaname, 'usage')
ORDER BY 2, 3

-- Sync: a probe of each table.
-- no rows
SELECT TRUE AS "_" FROM "shop"."paid_orders" WHERE 1 <> 1 LIMIT 0

-- Sync: fields, then those of materialized views.
SELECT f.table_schema AS "table-schema", f.table_name AS "table-name", f.ordinal_position - 1 AS "position",
    f.column_name AS "name",
    CASE WHEN f.udt_schema IN ('public', 'pg_catalog') THEN FORMAT('%s', f.udt_name) END AS "type",
    keyed.column_name IS NOT NULL AS "pk?",
    COL_DESCRIPTION(CAST(CAST(FORMAT('%I.%I', CAST(f.table_schema AS TEXT), CAST(f.table_name AS TEXT)) AS REGCLASS) AS OID),
        f.ordinal_position) AS "comment",
    f.column_default, f.is_nullable = 'YES' AS "nullable", f.is_generated = 'ALWAYS' AS "generated",
    (f.column_default IS NOT NULL AND f.column_default LIKE '%nextval(%') OR f.is_identity <> 'NO' AS "counts"
FROM information_schema.columns AS f
LEFT JOIN (
    SELECT u.table_schema, u.table_name, u.column_name
    FROM information_schema.key_column_usage AS u
    JOIN information_schema.table_constraints AS k
        ON k.table_schema = u.table_schema AND k.table_name = u.table_name AND k.constraint_name = u.constraint_name
    WHERE k.constraint_type = 'PRIMARY KEY'
) AS keyed ON keyed.table_schema = f.table_schema AND keyed.table_name = f.table_name AND keyed.column_name = f.column_name
WHERE f.table_schema !~ '^information_schema|pg_' AND f.table_schema IN ('public', 'shop')
UNION ALL
SELECT s.nspname, r.relname, a.attnum - 1, a.attname, FORMAT('%s', t.typname), FALSE, COL_DESCRIPTION(r.oid, a.attnum),
    NULL, FALSE, FALSE, FALSE
FROM pg_catalog.pg_attribute AS a
JOIN pg_catalog.pg_class AS r ON r.oid = a.attrelid
JOIN pg_catalog.pg_namespace AS s ON s.oid = r.relnamespace
JOIN pg_catalog.pg_type AS t ON t.oid = a.atttypid
WHERE r.relkind = 'm' AND a.attnum >= 1
ORDER BY "table-schema", "table-name", "position"

-- Sync: enums.
-- no rows
SELECT typname FROM pg_type t WHERE t.oid IN (SELECT DISTINCT enumtypid FROM pg_enum)

-- Sync: foreign keys.
-- no rows
SELECT k.conname, here.attname, there.attname
FROM pg_constraint AS k
JOIN pg_attribute AS here ON here.attrelid = k.conrelid
JOIN pg_attribute AS there ON there.attrelid = k.confrelid
WHERE k.contype = 'f'::char AND here.attnum = ANY(k.conkey) AND there.attnum = ANY(k.confkey)

-- Sync: the first column of each index.
SELECT parts.relname, TRIM(BOTH '"' FROM pg_catalog.pg_get_indexdef(parts.index_oid, parts.place, FALSE)) AS field
FROM (
    SELECT r.relname, x.indexrelid AS index_oid, (information_schema._pg_expandarray(x.indkey)).n AS place
    FROM pg_catalog.pg_index AS x
    JOIN pg_catalog.pg_class AS r ON r.oid = x.indrelid
    JOIN pg_catalog.pg_namespace AS s ON s.oid = r.relnamespace
    WHERE pg_catalog.pg_get_expr(x.indpred, x.indrelid) IS NULL AND s.nspname IN ('public', 'shop')
) AS parts
WHERE parts.place = 1 ORDER BY 1

-- Fingerprints, and the values of a filter.
SELECT "source"."cut" AS "cut" FROM (SELECT SUBSTRING("public"."orders"."status", 1, 1234) AS "cut" FROM "public"."orders") AS "source"
GROUP BY "source"."cut" ORDER BY "source"."cut" ASC LIMIT 1000

-- Questions, in the report's time zone.
SET SESSION TIMEZONE TO 'America/New_York'

SELECT DATE_TRUNC('month', "public"."orders"."placed") AS "placed", COUNT(*) AS "count", SUM("public"."orders"."total") AS "sum",
    AVG("public"."orders"."total") AS "avg", COUNT(DISTINCT "public"."orders"."customer") AS "count_2"
FROM "public"."orders"
GROUP BY DATE_TRUNC('month', "public"."orders"."placed") ORDER BY DATE_TRUNC('month', "public"."orders"."placed") ASC

-- Weeks that begin on Sunday.
SELECT DATE_TRUNC('week', placed + INTERVAL '1 day') + INTERVAL '-1 day' AS week, COUNT(*) FROM orders
GROUP BY DATE_TRUNC('week', placed + INTERVAL '1 day') + INTERVAL '-1 day' ORDER BY 1

SELECT id, CAST(placed AS date), CAST(extract(hour from placed) AS integer) AS hour_of_day,
    COALESCE(NULLIF((CAST(extract(dow from placed) AS integer) + 1) % 7, 0), 7) AS day_of_week,
    CAST(extract(doy from placed) AS integer) AS day_of_year, CAST(extract(week from placed) AS integer) AS iso_week,
    DATE_TRUNC('quarter', placed) AS quarter, TIMEZONE('Asia/Kolkata', placed) AS converted
FROM orders ORDER BY id

-- The previous thirty days, and a sum with a condition.
SELECT COUNT(*) FILTER (WHERE placed >= CAST(NOW() + INTERVAL '-30 day' AS date) AND placed < CAST(NOW() AS date)) AS recent,
    SUM(CASE WHEN placed >= timestamp with time zone '2026-02-01 00:00:00.000-05:00' THEN total ELSE 0.0 END) AS since
FROM orders

-- Differences of dates, over a join.
SELECT o.id, CAST(extract(year from AGE(DATE_TRUNC('day', o.placed), DATE_TRUNC('day', CAST(c.born AS timestamp)))) AS integer) AS years,
    (CAST(o.placed AS DATE) - CAST(c.born AS DATE)) / 7 AS weeks,
    CAST(TRUNC(extract(epoch from o.placed) - extract(epoch from CAST(c.born AS timestamp))) AS bigint) / 3600 AS hours
FROM orders AS o LEFT JOIN shop.customers AS c ON o.customer = c.id ORDER BY o.id LIMIT 20

-- A histogram, with a running total.
SELECT bin, SUM(COUNT(*)) OVER (ORDER BY bin ROWS UNBOUNDED PRECEDING) AS running
FROM (SELECT FLOOR((total - 0.0) / 37.5) * 37.5 + 0.0 AS bin FROM orders) AS source GROUP BY bin ORDER BY bin

SELECT status, PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY total) AS median, STDDEV_POP(weight) AS spread, VAR_POP(weight) AS variance,
    CAST(SUM(CASE WHEN gift = TRUE THEN 1 ELSE 0.0 END) AS DOUBLE PRECISION) / NULLIF(CAST(COUNT(*) AS DOUBLE PRECISION), 0.0) AS share
FROM orders WHERE LOWER(status) LIKE '%e%' OR status IS NULL GROUP BY status ORDER BY status

-- JSON, unfolded into fields.
SELECT (details #>> (array['lines']::text[]))::bigint AS "details → lines", (details #>> (array['ship', 'by']::text[]))::text AS "by", COUNT(*)
FROM orders GROUP BY "details → lines", "by" ORDER BY "details → lines"

-- Custom columns.
SELECT CONCAT(name, ' (', region, ')') AS label, substring(name FROM '[A-Z][a-z]+') AS word, LENGTH(name), SPLIT_PART(name, '''', 2),
    TO_TIMESTAMP(id * 86400) AS from_seconds, TO_TIMESTAMP('2026030812000' || id, 'YYYYMMDDHH24MISS') AS from_text
FROM shop.customers ORDER BY id

SELECT MAKE_TIME(extract(hour from at_time)::integer, extract(minute from at_time)::integer, 0.0) FROM "Every Type" ORDER BY 1
