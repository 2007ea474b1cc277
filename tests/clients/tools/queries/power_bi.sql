-- Npgsql's lists of composite types and of enums, in one message. Its list of types has a test of its own.
-- no rows
SELECT t.oid, a.attname, a.atttypid FROM pg_attribute AS a
JOIN pg_type AS t ON (t.typrelid = a.attrelid) JOIN pg_class AS r ON (r.oid = t.typrelid)
WHERE t.typtype = 'c' AND r.relkind = 'c' AND attnum > 0 /* no system columns */ AND NOT attisdropped ORDER BY t.oid, a.attnum;
SELECT pg_type.oid, enumlabel FROM pg_type JOIN pg_enum ON enumtypid = pg_type.oid ORDER BY oid, enumsortorder

-- The navigator.
select character_set_name from INFORMATION_SCHEMA.character_sets

select TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE from INFORMATION_SCHEMA.tables
where TABLE_SCHEMA not in ('pg_catalog', 'information_schema', 'sys') order by 1, 2

select COLUMN_NAME, ORDINAL_POSITION, IS_NULLABLE, case when DATA_TYPE like '%zone' then DATA_TYPE || '!' else DATA_TYPE end as DATA_TYPE,
    CHARACTER_MAXIMUM_LENGTH, NUMERIC_PRECISION, NUMERIC_SCALE, DATETIME_PRECISION
from INFORMATION_SCHEMA.columns where TABLE_NAME = 'Every Type' and TABLE_SCHEMA = 'public' order by TABLE_NAME, ORDINAL_POSITION

-- Keys, then relationships.
select k.CONSTRAINT_SCHEMA || '_' || k.CONSTRAINT_NAME as KEY_NAME, u.COLUMN_NAME, u.ORDINAL_POSITION, k.CONSTRAINT_TYPE
from INFORMATION_SCHEMA.key_column_usage u
inner join INFORMATION_SCHEMA.table_constraints k on k.CONSTRAINT_SCHEMA = u.CONSTRAINT_SCHEMA and k.CONSTRAINT_NAME = u.CONSTRAINT_NAME
where k.TABLE_SCHEMA = 'shop' and k.CONSTRAINT_TYPE in ('UNIQUE', 'PRIMARY KEY')
order by k.CONSTRAINT_SCHEMA || '_' || k.CONSTRAINT_NAME, u.ORDINAL_POSITION

-- no rows
select u.TABLE_NAME, u.COLUMN_NAME
from (select distinct constraint_catalog, unique_constraint_schema, unique_constraint_name from INFORMATION_SCHEMA.REFERENTIAL_CONSTRAINTS) link
inner join INFORMATION_SCHEMA.KEY_COLUMN_USAGE u
    on u.CONSTRAINT_SCHEMA = link.UNIQUE_CONSTRAINT_SCHEMA and u.CONSTRAINT_NAME = link.UNIQUE_CONSTRAINT_NAME

-- A preview.
select "$Table"."id" as "id", "$Table"."placed" as "placed" from "shop"."paid_orders" "$Table" order by "$Table"."id" limit 4096

-- DirectQuery, which nests a subquery for each step.
select "_"."region", "_"."a0", "_"."a1"
from (
    select "rows"."region" as "region", sum(cast("rows"."total" as decimal)) as "a0",
        count(distinct("rows"."status")) + max(case when "rows"."status" is null then 1 else 0 end) as "a1"
    from (
        select "$Outer"."total", "$Outer"."status", "$Inner"."region"
        from "public"."orders" "$Outer" left outer join "shop"."customers" "$Inner"
            on ("$Outer"."customer" = "$Inner"."id" or "$Outer"."customer" is null and "$Inner"."id" is null)
        where "$Outer"."placed" >= timestamp '2026-01-01 00:00:00' and "$Outer"."total" > cast(1.5E+1 as decimal)
    ) "rows"
    group by "region"
) "_"
where not "_"."a0" is null order by "_"."a0" desc, "_"."region" limit 1000001

DISCARD ALL
