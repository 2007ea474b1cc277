-- Connecting.
SET DateStyle = 'ISO';SET extra_float_digits = 2;show transaction_isolation

-- It finds out what the server can do by trying.
CREATE LOCAL TEMPORARY TABLE "#Tableau_1_Connect" ("COL" INTEGER) ON COMMIT PRESERVE ROWS

DROP TABLE "#Tableau_1_Connect"

SELECT * INTO TEMPORARY "#Tableau_2_Connect" FROM (SELECT 1 AS COL) AS CHECKTEMP LIMIT 1

SELECT "SUBCOL" AS "COL" FROM (SELECT col AS "SUBCOL" FROM "#Tableau_2_Connect") "SUBQUERY" GROUP BY 1

-- A table's columns.
select a.attname, a.atttypid, t.typname, a.attlen, a.atttypmod, a.attnotnull, r.relhasrules, r.relkind,
    pg_get_expr(def.adbin, def.adrelid), case t.typtype when 'd' then t.typbasetype else 0 end, a.attidentity != ''
from (((pg_catalog.pg_namespace s inner join pg_catalog.pg_class r on s.oid = r.relnamespace and r.relname like E'ord\\ers' and s.nspname = 'public')
    inner join pg_catalog.pg_attribute a on a.attrelid = r.oid and a.attnum > 0 and (not a.attisdropped))
    inner join pg_catalog.pg_type t on a.atttypid = t.oid)
left outer join pg_attrdef def on a.atthasdef and def.adnum = a.attnum and def.adrelid = a.attrelid
order by attnum

-- Its primary key, through the columns of the index.
select of_table.attname, of_index.attnum
from pg_catalog.pg_index x, pg_catalog.pg_attribute of_table, pg_catalog.pg_attribute of_index
where x.indrelid = 'shop.customers'::regclass and x.indisprimary = 't' and of_index.attrelid = x.indexrelid
    and of_table.attrelid = x.indrelid and of_table.attnum = x.indkey[of_index.attnum-1]

-- Its constraints, a column at a time.
select k.conname, a.attname, place.n
from pg_catalog.pg_constraint k, pg_catalog.pg_attribute a, pg_catalog.generate_series(1, 32) place(n)
where k.conrelid = 'shop.customers'::regclass and a.attrelid = k.conrelid and a.attnum = k.conkey[place.n]

-- A long filter becomes a temporary table.
CREATE LOCAL TEMPORARY TABLE "#Tableau_3_Filter" ("X_status" TEXT) ON COMMIT PRESERVE ROWS

BEGIN; INSERT INTO "#Tableau_3_Filter" ("X_status") VALUES ('new'), (NULL); COMMIT

CREATE INDEX "_tidx_#Tableau_3_Filter" ON "#Tableau_3_Filter" ("X_status"); ANALYZE "#Tableau_3_Filter"

-- Results come through a held cursor, which is read on after the commit.
BEGIN;declare "SQL_CUR1" cursor with hold for
SELECT "orders"."id" AS "id", CAST("orders"."status" AS TEXT) AS "status" FROM "public"."orders" "orders"
INNER JOIN "#Tableau_3_Filter" "filter" ON (CAST("orders"."status" AS TEXT) IS NOT DISTINCT FROM "filter"."X_status")
ORDER BY 1 ASC NULLS FIRST;fetch 50 in "SQL_CUR1"

SAVEPOINT "_EXEC_SVP_1";fetch 50 in "SQL_CUR1";RELEASE "_EXEC_SVP_1"

COMMIT; DROP TABLE "#Tableau_3_Filter"

fetch 2048 in "SQL_CUR1"

close "SQL_CUR1"

-- Sheets.
SELECT SUM("orders"."total") AS "sum:total:ok", SUM(1) AS "cnt:orders:ok", AVG(CAST("orders"."customer" AS DOUBLE PRECISION)) AS "avg:customer:ok"
FROM "public"."orders" "orders" HAVING (COUNT(1) > 0)

SELECT CAST(TRUNC(EXTRACT(YEAR FROM "orders"."placed")) AS INTEGER) AS "yr:placed:ok",
    DATE_TRUNC('MONTH', CAST("orders"."placed" AS TIMESTAMP)) AS "tmn:placed:ok",
    (CAST(DATE_TRUNC('DAY', CAST("orders"."placed" AS DATE)) AS DATE) + -EXTRACT(DOW FROM "orders"."placed") * INTERVAL '1 DAY') AS "twk:placed:ok",
    CAST(FLOOR((7 + EXTRACT(DOY FROM "orders"."placed") - 1 + EXTRACT(DOW FROM DATE_TRUNC('YEAR', "orders"."placed"))) / 7) AS BIGINT) AS "wk:placed:ok",
    TO_CHAR("orders"."placed", 'FMMonth') AS "name", COUNT(DISTINCT "orders"."customer") AS "ctd:customer:ok"
FROM "public"."orders" "orders"
WHERE (("orders"."placed" >= (TIMESTAMP '2025-12-30 00:00:00.000')) AND (NOT ("orders"."gift")))
GROUP BY 1, 2, 3, 4, 5 ORDER BY 2, 3

-- The top two, and a level of detail.
SELECT "customers"."name" AS "name", (CASE WHEN "t1"."all" = 0 THEN NULL ELSE CAST("t0"."own" AS DOUBLE PRECISION) / "t1"."all" END) AS "share",
    STRPOS(LOWER("customers"."name"), 'e') > 0 AS "has e", LEFT("customers"."name", 2) || '…' AS "short"
FROM "shop"."customers" "customers"
INNER JOIN (SELECT "customer", SUM("total") AS "own" FROM "orders" GROUP BY 1 ORDER BY 2 DESC NULLS LAST, 1 ASC LIMIT 2) "t0"
    ON ("customers"."id" = "t0"."customer")
CROSS JOIN (SELECT SUM("total") AS "all" FROM "orders" HAVING (COUNT(1) > 0)) "t1"
ORDER BY 2 DESC
