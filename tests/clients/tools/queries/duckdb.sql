-- ATTACH: is this Aurora?
SELECT split_part(version(), '.', 1), (SELECT COUNT(*) FROM pg_settings WHERE name LIKE 'rds%')

-- Columns and keys of every table, in one result.
-- equal: nspname, relname, attname, type_name, atttypmod, attndims, attnum, notnull, key_type, key_columns
BEGIN TRANSACTION ISOLATION LEVEL REPEATABLE READ;
SELECT nspname, relname, relpages, attname, pg_type.typname type_name, atttypmod, attndims, attnum, attnotnull AS notnull,
    NULL key_id, NULL key_type, NULL key_columns
FROM pg_attribute
JOIN pg_type ON pg_type.oid=atttypid JOIN pg_class ON pg_class.oid=attrelid JOIN pg_namespace ON pg_namespace.oid=relnamespace
WHERE relkind IN ('r', 'v', 'm', 'f', 'p') AND attnum > 0 AND nspname IN ('public', 'shop')
UNION ALL
SELECT nspname, relname, NULL, NULL, NULL, NULL, NULL, NULL, NULL, pg_constraint.oid, contype, conkey
FROM pg_constraint JOIN pg_class ON pg_class.oid=conrelid JOIN pg_namespace ON pg_namespace.oid=relnamespace
WHERE contype IN ('p', 'u') AND nspname IN ('public', 'shop')
ORDER BY nspname, relname, attnum, key_id;

-- Enums and composite types.
-- no rows
SELECT s.oid, typname, enumlabel FROM pg_type t JOIN pg_enum ON enumtypid = t.oid JOIN pg_namespace AS s ON (s.oid=typnamespace)
ORDER BY s.oid, enumtypid, enumsortorder;
SELECT t.typname AS type, attname, field.typname FROM pg_class
JOIN pg_type t ON t.typrelid = pg_class.oid JOIN pg_attribute ON attrelid = t.typrelid JOIN pg_type field ON field.oid = atttypid
WHERE relkind = 'c' AND t.typtype = 'c' ORDER BY t.oid, attrelid, attnum;

SELECT nspname, tablename, indexname FROM pg_namespace JOIN pg_indexes ON (nspname=schemaname)
WHERE nspname IN ('public', 'shop') ORDER BY 1

COMMIT

-- A connection goes back to the pool.
DISCARD ALL
