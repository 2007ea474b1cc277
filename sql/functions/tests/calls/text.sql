'a' || 'b' -- text [ab]
'a' || 1.50 -- text [a1.50]
true || 'a'::text -- text [truea]
1 || 2 -- 42883
'a '::bpchar || 'b'::varchar -- text [ab]
'\x01'::bytea || '\x02' -- bytea [\x0102]
'a' || NULL -- text NULL
length('héé ') -- int4 [4]
length('héé '::bpchar) -- int4 [3]
octet_length('héé '::bpchar) -- int4 [6]
length('\x0001'::bytea) -- int4 [2]
bit_length('é') -- int4 [16]
upper('straße ǆ ᾀ é') -- text [STRAßE Ǆ ᾈ É]
lower('İSTANBUL ΟΔΟΣ') -- text [istanbul οδοσ]
initcap('éCOLE d''été 1st_x') -- text [École D'Été 1st_X]
substr('héllo', 0, 3) -- text [hé]
substr('héllo', (-5)) -- text [héllo]
substr('héllo', 2, (-1)) -- 22011
substr('héllo', 2, 2147483647) -- text [éllo]
substr('\x010203'::bytea, 2, 1) -- bytea [\x02]
pg_catalog.position('héllo', 'l') -- int4 [3]
strpos('abc', '') -- int4 [1]
pg_catalog.overlay('héllo', 'XY', 2) -- text [hXYlo]
pg_catalog.overlay('héllo', 'XY', 3, (-1)) -- text [héXYéllo]
pg_catalog.overlay('héllo', 'XY', 0) -- 22011
pg_catalog.overlay('héllo', 'XY', 2, 2147483647) -- 22003
btrim('  a ') -- text [a]
ltrim('éèa', 'é') -- text [èa]
rtrim('\x010201'::bytea, '\x01') -- bytea [\x0102]
lpad('é', 6, 'àb') -- text [àbàbàé]
rpad('héllo', 2) -- text [hé]
lpad('a', 5, '') -- text [a]
lpad('a', 2147483647) -- 54000
left('héllo', (-2)) -- text [hél]
right('héllo', (-2)) -- text [llo]
right('héllo', 9) -- text [héllo]
right('héllo', '-2147483648') -- text [héllo]
repeat('ab', (-1)) -- text []
repeat('ab', 2147483647) -- 54000
replace('aaa', 'aa', 'b') -- text [ba]
replace('abc', '', 'x') -- text [abc]
reverse('hé') -- text [éh]
split_part('a,b,c', ',', (-1)) -- text [c]
split_part('a,b,c', ',', 4) -- text []
split_part('a,b,c', '', 1) -- text [a,b,c]
split_part('a', ',', 0) -- 22023
translate('héllo', 'éll', 'e') -- text [heo]
'abc' ^@ 'ab' -- bool [t]
ascii('é') -- int4 [233]
ascii('') -- int4 [0]
chr(233) -- text [é]
chr(0) -- 54000
chr((-1)) -- 22023
chr(55296) -- 54000
concat(1, NULL, true, 'a '::bpchar) -- text [1ta ]
concat_ws(', ', NULL, 1, NULL, 2) -- text [1, 2]
concat_ws(NULL, 1) -- text NULL
format('%s, %I, %L, %L, %%', true, 'user', 'it''s \', NULL) -- text [t, "user", E'it''s \\', NULL, %]
format('%2$s %s %1$-4s|%*s|', 'a', 3, 'é') -- text [3 é a   |  é|]
format('%3s|%-3s|%*2$s|', 'é', (-2), 'b') -- text [  é|-2 |b |]
format('%s') -- 22023
format('%d', 1) -- 22023
format('%0$s', 1) -- 22023
format('%I', NULL) -- 22004
format(NULL) -- text NULL
quote_ident('abort') -- text [abort]
quote_ident('between') -- text ["between"]
quote_ident('a"B') -- text ["a""B"]
quote_ident('') -- text [""]
quote_literal(true) -- text ['true']
quote_nullable(NULL) -- text [NULL]
to_hex((-1)) -- text [ffffffff]
to_hex((-1)::int8) -- text [ffffffffffffffff]
md5('a') -- text [0cc175b9c0f1b6a831c399e269772661]
sha224('a') -- bytea [\xabd37534c7d9a2efb9465de931cd7055ffdb8879563ae98078d6d6d5]
sha256('a') -- bytea [\xca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb]
encode(sha512('a'), 'base64') -- text [H0D8ktokFpR1CXnubPWC8tXX0o4YM13gWrxU0FYOD1MChgxlK/CNVgJSql50IQVG82n7u86MEs/H\nlXsmUv6adQ==]
encode('\x005c41ff', 'escape') -- text [\000\\A\377]
encode('a', 'rot13') -- 22023
decode('YR ==', 'base64') -- bytea [\x61]
decode('YQ', 'base64') -- 22023
decode('4 1', 'hex') -- 22023
decode('\101\\', 'escape') -- bytea [\x415c]
convert_to('é', 'utf-8') -- bytea [\xc3a9]
convert_from('\xff', 'UTF8') -- 22021
convert_to('é', 'LATIN1') -- refused
get_byte('\x01ff', 1) -- int4 [255]
get_byte('\x01ff', 2) -- 2202E
set_byte('\x01ff', 0, 258) -- bytea [\x02ff]
set_bit('\x0000'::bytea, 9, 1) -- bytea [\x0002]
string_to_array('a,,b', ',', '') -- text[] [{a,NULL,b}]
string_to_array('hé', NULL) -- text[] [{h,é}]
string_to_array('', ',') -- text[] [{}]
string_to_array('ab', '') -- text[] [{ab}]
string_to_table('a,b', ',', 'b') -- text [a] NULL
parse_ident(' Ab . "C""d".é') -- text[] [{ab,"C\"d",é}]
parse_ident('a.') -- 22023
parse_ident('f(x)', false) -- text[] [{f}]
pg_size_pretty(10239::int8) -- text [10239 bytes]
pg_size_pretty(10485247::int8) -- text [10239 kB]
pg_size_pretty(10485248::int8) -- text [10 MB]
pg_size_pretty((-123456789012.5)) -- text [-115 GB]
pg_size_pretty(1.5) -- text [1.5 bytes]
pg_size_pretty(1e30) -- text [888178419700125 PB]
pg_size_bytes(' 1.5 gb ') -- int8 [1610612736]
pg_size_bytes('1e3') -- int8 [1000]
pg_size_bytes('1 B') -- 22023
pg_size_bytes('9000 PB') -- 22003
