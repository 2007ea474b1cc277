'{1,2}'::int4[] || '{3}' -- int4[] [{1,2,3}]
'{1,2}'::int4[] || 2.5 -- numeric[] [{1,2,2.5}]
0 || NULL::int4[] -- int4[] [{0}]
NULL::int4[] || NULL::int4[] -- int4[] NULL
array_append('{a}'::text[], NULL) -- text[] [{a,NULL}]
array_cat('{1}'::int8[], '{2}'::int4[]) -- int8[] [{1,2}]
'{1.0,2}'::numeric[] @> '{1,1}' -- bool [t]
'{NULL}'::int4[] <@ '{NULL}' -- bool [f]
'{1,NULL}'::int4[] && '{2,1}' -- bool [t]
array_remove('{1,NULL,2}'::int4[], NULL) -- int4[] [{1,2}]
array_replace('{1,2,1}'::int4[], 1, NULL) -- int4[] [{NULL,2,NULL}]
array_position('{a,b,a}'::text[], 'a', 2) -- int4 [3]
array_position('{a,b,a}'::text[], 'a', NULL) -- 22004
array_positions('{a,NULL,a}'::text[], NULL) -- int4[] [{2}]
array_position('{1}'::json[], '1') -- 42883
array_length('{}'::int4[], 1) -- int4 NULL
array_upper('{5,6}'::int4[], 2) -- int4 NULL
array_dims('{5,6}'::int4[]) -- text [[1:2]]
array_ndims('{5,6}'::int4[]) -- int4 [1]
cardinality('{}'::int4[]) -- int4 [0]
array_lower('5 6'::int2vector, 1) -- int4 [0]
array_upper(''::oidvector, 1) -- int4 [-1]
generate_subscripts('5 6'::int2vector, 1) -- int4 [0] [1]
generate_subscripts('{5,6}'::int4[], 1, true) -- int4 [2] [1]
unnest('{a,NULL}'::text[]) -- text [a] NULL
trim_array('{1,2,3}'::int4[], 1) -- int4[] [{1,2}]
trim_array('{1,2,3}'::int4[], 4) -- 2202E
array_fill(7, '{3}') -- int4[] [{7,7,7}]
array_fill(7, '{2000000000}') -- 54000
array_fill(7, '{2,2}') -- refused
array_to_string('{t,NULL,f}'::bool[], ', ') -- text [t, f]
array_to_string('{1,NULL}'::int4[], '', '*') -- text [1*]
'[1:2]={a,b}'::text[] -- text[] [{a,b}]
'[1:3]={a,b}'::text[] -- 22P02
'[0:1]={a,b}'::text[] -- refused
array_position('5 6'::int2vector, 6) -- int4 [1]
array_position('5 6'::oidvector, 5) -- int4 [0]
array_position('{5,6}', 6) -- int4 [2]
