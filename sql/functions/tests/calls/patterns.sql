'héllo' ~~ 'h_l%o' -- bool [t]
'aXbXc' ~~ '%X_' -- bool [t]
'é' ~~ '%__' -- bool [f]
'a%' ~~ 'a\%' -- bool [t]
'ab' ~~ 'a\' -- 22025
'a' ~~ 'a\' -- bool [f]
'a '::bpchar ~~ 'a' -- bool [f]
'ÉA' ~~* 'é_' -- bool [t]
'é'::bytea !~~ '_' -- bool [t]
like_escape('a#%\##', '#') -- text [a\%\\\#]
like_escape('a\', '') -- text [a\\]
like_escape('a', '##') -- 22025
similar_to_escape('(a|b)%_.[^]%]\%') -- text [^(?:(?:a|b).*.\.[^]%]\%)$]
similar_to_escape('%#"a#"#"', '#') -- 2200C
pg_catalog.substring('foobar', '%#"o_b#"%', '#') -- text [oob]
pg_catalog.substring('foobar', 'o(.)b') -- text [o]
pg_catalog.substring('foobar', 'x') -- text NULL
'ÉA' ~* '^é[a-z]$' -- bool [t]
('a' || chr(10)) ~ 'a.' -- bool [t]
('a' || chr(10)) ~ 'a$' -- bool [f]
('a' || chr(10)) ~ '(?n)a$' -- bool [t]
('a' || chr(10)) ~ '(?p)a[^x]' -- bool [f]
'a b' ~ 'a\b' -- bool [f]
'a é' ~ '\mé\M' -- bool [t]
'aé' ~ 'a\y' -- bool [f]
'٣' ~ '\d' -- bool [f]
'a]-' ~ '^[[:alpha:]][]][a-]$' -- bool [t]
'a.' ~ '***=a.' -- bool [t]
'ab' ~ '(?x) a b # c' -- bool [t]
'a{' ~ 'a{' -- bool [t]
'A' ~ '\101' -- bool [t]
'a' ~ 'a**' -- 2201B
'a' ~ '(a' -- 2201B
'a' ~ 'a)' -- 2201B
'a' ~ '[z-a]' -- 2201B
'a' ~ 'a{256}' -- 2201B
'a' ~ '\q' -- 2201B
'a' ~ '\1' -- 2201B
'aa' ~ '(a)\1' -- refused
'ab' ~ 'a(?=b)' -- refused
-- The longest match, and how it is shared out
regexp_match('abcd', 'a|ab|abc') -- text[] [{abc}]
regexp_match('abcd', '(a|ab)(c|bcd)(d*)') -- text[] [{ab,c,d}]
regexp_match('XY1234Z', 'Y*([0-9]{1,3})') -- text[] [{123}]
regexp_match('XY1234Z', 'Y*?([0-9]{1,3})') -- text[] [{1}]
regexp_match('abc01234xyz', '(.*?)(\d+)(.*)') -- text[] [{abc,0,""}]
regexp_match('abc01234xyz', '(?:(.*?)(\d+)(.*)){1,1}') -- text[] [{abc,01234,xyz}]
regexp_match('aaa', '(a+)+') -- text[] [{a}]
regexp_match('aaa', '(a+)*') -- text[] [{aaa}]
regexp_match('aaa', '(a+?){0,2}') -- text[] [{aa}]
regexp_match('b', '(a*)*') -- text[] [{""}]
regexp_match('ab', '(?:(a)|(b))*') -- text[] [{NULL,b}]
regexp_match('a', 'a', 'g') -- 22023
regexp_matches('a1b22', '([a-z])(\d+)', 'g') -- text[] [{a,1}] [{b,22}]
regexp_matches('ab', 'x*', 'g') -- text[] [{""}] [{""}] [{""}]
regexp_matches('ab', 'x') -- text[]
regexp_replace('abc', 'b*', 'X', 'g') -- text [XaXXcX]
regexp_replace('abab', '(a)(x)?', '[\1\2\&\\\q]') -- text [[aa\\q]bab]
regexp_replace('aAaA', 'a', 'x', 2, 2, 'i') -- text [aAxA]
regexp_replace('aaa', '^a', 'x', 2) -- text [aaa]
regexp_replace('a', 'a', 'x', 'z') -- 22023
regexp_split_to_array(' a  é ', '\s*') -- text[] [{"",a,é,""}]
regexp_split_to_array('', ',') -- text[] [{""}]
regexp_split_to_table('a,b,', ',') -- text [a] [b] []
regexp_like('A', 'a', 'i') -- bool [t]
regexp_count('ééé', 'é', 2) -- int4 [2]
regexp_count('a', 'a', 0) -- 22023
regexp_instr('éa1b2', '([a-z])(\d)', 1, 2, 1, '', 1) -- int4 [5]
regexp_substr('éa1b2', '[a-z]\d', 3) -- text [b2]
regexp_substr('a', 'a', 1, 1, '', 2) -- text NULL
