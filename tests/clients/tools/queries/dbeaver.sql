-- Connecting.
SET application_name = 'DBeaver - Metadata <millrace>'; SELECT current_schema(),session_user; SHOW search_path

-- equal: datname, datistemplate, datallowconn, encoding
SELECT d.oid,d.* FROM pg_catalog.pg_database d WHERE datname='millrace'

-- equal: name, setting, vartype
SELECT * FROM pg_catalog.pg_settings WHERE name='standard_conforming_strings'

-- The keywords that the standard lacks, for the editor.
SELECT string_agg(word, ',' ORDER BY word) FROM pg_catalog.pg_get_keywords()
WHERE word <> ALL ('{all,and,any,array,as,asc}'::text[]) AND catcode IN ('R', 'T')

-- equal: nspname, description
SELECT s.oid,s.*,note.description FROM pg_catalog.pg_namespace s
LEFT OUTER JOIN pg_catalog.pg_description note ON note.objoid=s.oid AND note.objsubid=0 AND note.classoid='pg_namespace'::regclass
WHERE nspname='shop' ORDER BY nspname

-- The types, here those that a column has.
-- equal: oid, typname, typlen, typbyval, typtype, typcategory, typdelim, typelem, typarray, typinput, typoutput, relkind, base
SELECT t.oid,t.*,r.relkind,format_type(nullif(t.typbasetype, 0), t.typtypmod) AS base,note.description
FROM pg_catalog.pg_type t
LEFT OUTER JOIN pg_catalog.pg_class r ON r.oid=t.typrelid
LEFT OUTER JOIN pg_catalog.pg_type element ON element.oid=t.typelem
LEFT OUTER JOIN pg_catalog.pg_description note ON note.objoid=t.oid
WHERE (r.relkind IS NULL OR r.relkind='c') AND (element.typcategory IS NULL OR element.typcategory<>'C')
    AND t.oid IN (SELECT atttypid FROM pg_attribute WHERE attrelid='"Every Type"'::regclass AND attnum>0)
ORDER BY t.oid

-- The navigator's tables.
-- equal: relname, relkind, relpersistence, relnatts, relchecks, relhasindex, relispartition, description, bound, partition_key
SELECT r.oid,r.*,note.description,pg_catalog.pg_get_expr(r.relpartbound, r.oid) AS bound,pg_catalog.pg_get_partkeydef(r.oid) AS partition_key
FROM pg_catalog.pg_class r
LEFT OUTER JOIN pg_catalog.pg_description note ON note.objoid=r.oid AND note.objsubid=0 AND note.classoid='pg_class'::regclass
WHERE r.relnamespace IN (SELECT oid::int8 FROM pg_namespace WHERE nspname IN ('public', 'shop')) AND r.relkind NOT IN ('i','I','c','S')
ORDER BY r.relname

-- Their sizes.
-- equal: relname
SELECT r.oid,r.relname,pg_catalog.pg_total_relation_size(r.oid) AS total,pg_catalog.pg_relation_size(r.oid) AS own
FROM pg_class r WHERE r.relnamespace='shop'::regnamespace AND relkind='r'

-- Their columns.
-- equal: relname, attname, attnum, atttypid, atttypmod, attlen, attndims, attnotnull, atthasdef, attidentity, attgenerated, fallback, description
SELECT r.relname,a.*,pg_catalog.pg_get_expr(def.adbin, def.adrelid, true) AS fallback,note.description,owned.objid
FROM pg_catalog.pg_attribute a
INNER JOIN pg_catalog.pg_class r ON (r.oid=a.attrelid)
LEFT OUTER JOIN pg_catalog.pg_attrdef def ON (def.adrelid=a.attrelid AND def.adnum=a.attnum)
LEFT OUTER JOIN pg_catalog.pg_description note ON (note.objoid=r.oid AND note.objsubid=a.attnum)
LEFT OUTER JOIN pg_depend owned ON owned.refobjid=a.attrelid AND owned.refobjsubid=a.attnum AND owned.deptype='i' AND owned.classid=owned.refclassid
WHERE NOT a.attisdropped AND a.attnum>0 AND r.relname IN ('orders', 'customers', 'paid_orders', 'Every Type')
ORDER BY r.relname,a.attnum

-- Their constraints.
-- equal: conname, contype, conkey, condeferrable, owner, target, source
SELECT k.oid,k.*,r.relname AS owner,target.relname AS target,
    CASE WHEN k.contype='c' THEN "substring"(pg_get_constraintdef(k.oid), 7) ELSE null END AS source
FROM pg_catalog.pg_constraint k
INNER JOIN pg_catalog.pg_class r ON r.oid=k.conrelid
LEFT OUTER JOIN pg_catalog.pg_class target ON target.oid=k.confrelid
WHERE r.relname IN ('orders', 'customers') ORDER BY k.conname

-- Their indexes.
-- equal: relname, indnatts, indisunique, indisprimary, keys, indoption, predicate, expressions, definition
SELECT x.*,x.indkey AS keys,r.relname,r.relam,pg_catalog.pg_get_expr(x.indpred, x.indrelid) AS predicate,
    pg_catalog.pg_get_expr(x.indexprs, x.indrelid, true) AS expressions,pg_catalog.pg_get_indexdef(x.indexrelid) AS definition,
    pg_catalog.pg_relation_size(x.indexrelid) AS bytes,pg_catalog.pg_stat_get_numscans(x.indexrelid) AS scans
FROM pg_catalog.pg_index x INNER JOIN pg_catalog.pg_class r ON r.oid=x.indexrelid
WHERE x.indrelid IN ('orders'::regclass, 'shop.customers'::regclass) ORDER BY r.relname

-- Folders that are empty.
-- no rows
SELECT p.oid,p.* FROM pg_catalog.pg_proc p WHERE p.pronamespace='shop'::regnamespace ORDER BY p.proname;
SELECT i.*,r.relnamespace FROM pg_catalog.pg_inherits i,pg_class r WHERE r.oid=i.inhparent ORDER BY i.inhseqno;
SELECT g.oid,g.* FROM pg_catalog.pg_trigger g WHERE g.tgrelid='orders'::regclass AND NOT g.tgisinternal;
SELECT * FROM pg_catalog.pg_policies WHERE tablename='orders'

-- equal: rolname, rolsuper, rolcanlogin
SELECT u.oid,u.*,note.description FROM pg_catalog.pg_roles u
LEFT JOIN pg_catalog.pg_shdescription note ON note.objoid=u.oid WHERE u.rolname=current_user

-- The data editor, and its count of rows.
SELECT e.* FROM public."Every Type" AS e ORDER BY e."Flag" DESC LIMIT 200; SELECT COUNT(*) FROM shop.paid_orders AS p WHERE (total > 100)

-- An edit of the grid.
BEGIN; UPDATE shop.customers SET "name"='Ada L.' WHERE id=1; DELETE FROM shop.customers WHERE id=4; COMMIT;
SELECT c.* FROM shop.customers AS c ORDER BY c.id
