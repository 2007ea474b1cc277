'{"a": [1,  2], "a" : {"b":  "x\ny"}}'::json -> 'a' -- json [{"b":  "x\ny"}]
'{"a": {"b":  "x\ty"}}'::json #>> '{a,b}' -- text [x	y]
'{"a": null}'::jsonb -> 'a' -- jsonb [null]
'{"a": null}'::jsonb ->> 'a' -- text NULL
'[1, 2, 3]'::json -> (-1) -- json [3]
'[1, 2, 3]'::jsonb -> '1' -- jsonb NULL
'7'::jsonb -> 0 -- jsonb [7]
'[[1, {"2": 3}]]'::jsonb #> '{0,-1,2}' -- jsonb [3]
jsonb_extract_path_text('{"a": ["b"]}', 'a', '0') -- text [b]
json_extract_path('{"a": 1}', 'a', NULL) -- json NULL
'{"a": [1.0, {"b": 2, "c": 3}]}'::jsonb @> '{"a": [{"c": 3}, 1]}' -- bool [t]
'[1, [2]]'::jsonb @> '[2]' -- bool [f]
'"a"'::jsonb <@ '["a"]' -- bool [t]
'["a", {"b": 1}]'::jsonb ? 'b' -- bool [f]
'{"a": 1}'::jsonb ?| '{b,a}' -- bool [t]
'{"a": 1}'::jsonb ?& '{a,NULL}' -- bool [t]
'{"b": 1, "aa": 2}'::jsonb || '{"b": 3, "a": 4}' -- jsonb [{"a": 4, "b": 3, "aa": 2}]
'{"b": 1}'::jsonb || '[2]' -- jsonb [[{"b": 1}, 2]]
'["a", "b", "a"]'::jsonb - 'a' -- jsonb [["b"]]
'{"a": 1, "b": 2, "c": 3}'::jsonb - '{a,c}'::text[] -- jsonb [{"b": 2}]
'[1, 2]'::jsonb - (-1) -- jsonb [[1]]
'{"a": 1}'::jsonb - 0 -- 22023
'{"a": [1, 2]}'::jsonb #- '{a,0}' -- jsonb [{"a": [2]}]
'{"a": [1, 2]}'::jsonb #- '{a,x}' -- 22P02
jsonb_set('{"a": [1]}', '{a,-5}', '0') -- jsonb [{"a": [0, 1]}]
jsonb_set('{"a": 1}', '{b}', '2', create_if_missing => false) -- jsonb [{"a": 1}]
jsonb_set('{"a": 1}', '{b,c}', '2') -- jsonb [{"a": 1}]
jsonb_set('{"a": 1}', '{NULL}', '2') -- 22004
jsonb_set('1', '{a}', '2') -- 22023
jsonb_insert('{"a": [1, 2]}', '{a,0}', '"x"', true) -- jsonb [{"a": [1, "x", 2]}]
jsonb_insert('{"a": 1}', '{a}', '2') -- 22023
json_strip_nulls('{"a": null, "b": [null, {"c": null}], "d": "\u00e9", "e": 1e2}') -- json [{"b":[null,{}],"d":"é","e":1e2}]
jsonb_pretty('{"a": [1, {}], "b": []}') -- text [{\n    "a": [\n        1,\n        {\n        }\n    ],\n    "b": [\n    ]\n}]
json_typeof(' -1') -- text [number]
jsonb_array_length('{}') -- 22023
json_array_elements('[1, [2,  3], null]') -- json [1] [[2,  3]] [null]
jsonb_array_elements_text('["a", null, 1.50]') -- text [a] NULL [1.50]
json_each('{"b": "x", "a": null}') -- record [(b,"""x""")] [(a,null)]
jsonb_each_text('{"b": "x", "a": null}') -- record [(a,)] [(b,x)]
jsonb_object_keys('{"bb": 1, "c": 2}') -- text [c] [bb]
json_object_keys('[]') -- 22023
to_json('a"b'::text) -- json ["a\"b"]
to_json('inf'::float8) -- json ["Infinity"]
to_jsonb(1e20::float8) -- jsonb [100000000000000000000]
to_json('{1.50,NULL}'::numeric[]) -- json [[1.50,null]]
to_json('2020-01-01 10:00+02'::timestamptz) -- json ["2020-01-01T08:00:00+00:00"]
to_json('0044-03-15 BC'::timestamp) -- json ["0044-03-15T00:00:00 BC"]
to_json('1 day'::interval) -- json ["1 day"]
array_to_json('{a,b}'::text[], true) -- json [["a",\n "b"]]
json_build_array(1, 'a', NULL, true, '{"b":1}'::json) -- json [[1, "a", null, true, {"b":1}]]
json_build_object('b', 1, 2, NULL, 'b', '{1}'::int4[]) -- json [{"b" : 1, "2" : null, "b" : [1]}]
jsonb_build_object('b', 1, 2, NULL, 'b', '{1}'::int4[]) -- jsonb [{"2": null, "b": [1]}]
jsonb_build_object() -- jsonb [{}]
json_build_object('a') -- 22023
json_build_object(NULL, 1) -- 22023
json_build_object('{1}'::int4[], 1) -- 22023
json_object('{a,1,b,NULL}') -- json [{"a" : "1", "b" : null}]
jsonb_object('{a,b}', '{1}') -- 2202E
