"""The forms that an expression can take. In a form `{int4}` stands for an expression of that type, `{T}` for one of a
type that the form's others share, `{any}` for any, and `{@unit}` for one of `values.WORDS`.

The overloads of functions and operators are read from Postgres, so one that Millrace lacks shows as a difference."""

from collections import defaultdict

from servers import Server
from values import EDGES

Forms = dict[str, list[str]]

OPERATORS = "+ - * / % ^ @ |/ ||/ & | # ~ << >> || ^@ ~~ !~~ ~~* !~~* ~* !~ !~* -> ->> #> #>> #- @> <@ && ? ?| ?&"

FUNCTIONS = """
abs sign round trunc ceil ceiling floor mod div gcd lcm power pow sqrt exp ln log log10 scale min_scale trim_scale
width_bucket factorial pi degrees radians sin cos tan cot asin acos atan atan2 sind cosd tand cotd asind acosd atand
atan2d sinh cosh tanh num_nulls num_nonnulls length char_length character_length octet_length bit_length upper lower
initcap substr substring strpos btrim ltrim rtrim lpad rpad left right repeat replace reverse split_part translate
starts_with ascii chr concat concat_ws format quote_ident quote_literal quote_nullable to_hex md5 sha224 sha256 sha384
sha512 encode decode convert_to get_byte set_byte get_bit set_bit bit_count string_to_array string_to_table
parse_ident pg_size_pretty pg_size_bytes regexp_match regexp_matches regexp_replace regexp_split_to_array
regexp_split_to_table regexp_like regexp_count regexp_instr regexp_substr generate_series age date_bin date_part
date_trunc isfinite justify_days justify_hours justify_interval make_date make_time make_timestamp make_timestamptz
make_interval timezone to_char to_date to_number to_timestamp array_append array_prepend array_cat array_dims
array_length array_lower array_upper array_ndims array_position array_positions array_remove array_replace
array_to_string array_to_json cardinality trim_array unnest generate_subscripts to_json to_jsonb jsonb_pretty jsonb_set
jsonb_insert
""".split()
FOR_JSON = """
array_elements array_elements_text array_length build_array build_object extract_path extract_path_text object
object_keys strip_nulls typeof
""".split()
FUNCTIONS += [f"{kind}_{name}" for kind in ("json", "jsonb") for name in FOR_JSON]

# The words for a function's text arguments, in their order. `-` is any text.
ARGUMENTS = {
    "~~ !~~ ~~* !~~*": "- like",
    "~ ~* !~ !~* substring": "- regex",
    "regexp_match regexp_matches regexp_split_to_array regexp_split_to_table regexp_like": "- regex flags",
    "regexp_count regexp_instr regexp_substr": "- regex flags",
    "regexp_replace": "- regex replacement flags",
    "encode": "encoding",
    "decode": "encoded encoding",
    "format": "format",
    "parse_ident": "name",
    "pg_size_bytes": "size",
    "date_part date_trunc": "unit zone",
    "timezone make_timestamptz": "zone",
    "to_date to_timestamp": "time_text time_template",
    "to_number": "number_text number_template",
    "-> ->> ? json_extract_path jsonb_extract_path json_extract_path_text jsonb_extract_path_text": "key key",
}
# Their integers choose how large the result is, or are of use only when small.
SIZED = "repeat lpad rpad factorial generate_series round trunc regexp_instr regexp_substr make_time make_timestamp"

# These cannot fail on the values in `values.TAME`.
TAME = """
bool: ({T} = {T}); ({T} <> {T}); ({T} < {T}); ({T} >= {T}); ({int4} = {int8}); ({int4} <= {numeric}); ({int4} > {int4})
bool: ({bool} AND {bool}); ({bool} OR {bool}); (NOT {bool}); ({T} IS NULL); ({T} IS NOT NULL); ({bool} IS NOT TRUE)
bool: ({T} IS DISTINCT FROM {T}); ({T} IS NOT DISTINCT FROM {T}); ({T} BETWEEN {T} AND {T}); ({text} LIKE {@like})
bool: ({T} IN ({T}, {T})); ({T} NOT IN ({T}, {T}, {T})); ({int4} = ANY ({int4[]})); ({int4} <> ALL ({int4[]}))
bool: (({int4}, {text}) < ({int4}, {text})); ({date} < {timestamptz}); ({int2} < {float8})
T: CASE WHEN {bool} THEN {T} ELSE {T} END; CASE {int4} WHEN {int4} THEN {T} WHEN {int4} THEN {T} END
T: coalesce({T}, {T}); nullif({T}, {T}); greatest({T}, {T}); least({T}, {T}, {T})
int4: ({int4} + {int4}); ({int4} - {int2}); ({int4} % 2); ({int4} / 2); (- {int4}); length({text}); ({date} - {date})
int4: {bool}::int; ({int4[]})[{int4}]; {numeric}::int4
int8: ({int8} + {int4}); ({int8} * 2); {int4}::int8; abs({int8})
numeric: ({numeric} + {numeric}); ({numeric} * {int4}); ({numeric} / 3); {int8}::numeric
numeric: extract(day FROM {timestamptz})
float8: ({float8} + {float8}); ({float8} * {int2}); {int4}::float8
text: ({text} || {text}); upper({text}); left({text}, {int4}); {int4}::text; ({jsonb} ->> {@key}); concat({any}, {any})
date: ({date} + {int2}); {timestamptz}::date
timestamptz: ({timestamptz} + {interval}); date_trunc('day', {timestamptz})
interval: ({timestamptz} - {timestamptz}); ({interval} * 2)
int4[]: ARRAY[{int4}, {int4}]; ({int4[]} || {int4})
jsonb: ({jsonb} -> {@key}); to_jsonb({int4})
"""

SYNTAX = """
bool: ({T} != {T}); ({T} <= {T}); ({T} > {T}); ({T} NOT BETWEEN SYMMETRIC {T} AND {T}); ({T} ISNULL); ({bool} IS FALSE)
bool: ({bool} IS UNKNOWN); ({T} < ANY ({T[]})); ({T} >= ALL ({T[]})); ({text} LIKE ANY ({text[]})); ({T} IN ({T}))
bool: ({text} NOT ILIKE {@like}); ({bpchar} LIKE {@like} ESCAPE '#'); ({text} SIMILAR TO {@similar})
bool: (ROW({T}, {int4}) = ROW({T}, {int4})); (({T}, {text}) >= ({T}, {text})); (ROW({any}, {any}) IS NULL)
bool: (({T}, {int4}) IN (({T}, {int4}), ({T}, {int4}))); (({T}, {bool}) IS DISTINCT FROM ({T}, {bool}))
bool: (({timestamp}, {interval}) OVERLAPS ({timestamp}, {timestamp})); (({date}, {date}) OVERLAPS ({date}, {date}))
bool: (NOT {bool} = {bool} IS NULL); ({bool} OR {bool} AND NOT {bool}); ({int4} + {int4} BETWEEN {int4} AND {int8})
T: CASE {T} WHEN {T} THEN {T} ELSE {T} END; CASE WHEN {bool} THEN {T} END; ({T[]})[{@small}]; (SELECT {T})
T[]: ARRAY[{T}]; ARRAY[{T}, {T}, {T}]; ({T[]})[{@small}:{@small}]; ({T[]})[:{@small}]; array_fill({T}, ARRAY[{@small}])
int4: position({text} IN {text}); position({bytea} IN {bytea}); ({int4} - {int4} * {int2} % {int4})
int4: ({int4} | {int4} & {int4} + {int2})
float8: (- {int4} ^ {@small} * {float8})
numeric: extract({@@unit} FROM {date}); extract({@@unit} FROM {time}); extract({@@unit} FROM {timestamp})
numeric: extract({@@unit} FROM {timestamptz}); extract({@@unit} FROM {interval})
text: substring({text} FROM {int4} FOR {int4}); substring({text} FOR {int4}); substring({text} FROM {@regex})
text: substring({text} SIMILAR {@similar} ESCAPE '#'); overlay({text} PLACING {text} FROM {int4} FOR {int4})
text: trim({text}); trim(LEADING {text} FROM {text}); trim(TRAILING FROM {text}); ROW({any}, {any})::text
text: pg_typeof({any})::text; ({text} || {int4} + {int4})
bool: (convert_from({bytea}, {@charset}) = {text})
bytea: overlay({bytea} PLACING {bytea} FROM {int4}); convert_to({text}, {@charset})
timestamp: ({timestamptz} AT TIME ZONE {@zone}); ({timestamptz} AT TIME ZONE INTERVAL '-08:00')
timestamptz: ({timestamp} AT TIME ZONE {@zone})
interval: make_interval(days => {int4}, secs => {float8}); INTERVAL '3' DAY; INTERVAL '1-2' YEAR TO MONTH
json: row_to_json(ROW({any}, {any})); json_build_object({@key}, {any}, {@key}, {any})
jsonb: jsonb_build_object({@key}, {any}); ({jsonb})[{@key}]
"""

# The C library and Rust's round these differently, so they are compared loosely, and nothing is made of them.
INEXACT = ["cbrt({float8})", "(||/ {float8})", "asinh({float8})", "acosh({float8})", "atanh({float8})"]

POLYMORPHIC = {"anyelement": "T", "anycompatible": "T", "anynonarray": "T", "any": "any"}
POLYMORPHIC |= {"anyarray": "T[]", "anycompatiblearray": "T[]"}

OVERLOADS = """
WITH named AS (SELECT oid, regexp_replace(typname, '^_(.*)', '\\1[]') AS name FROM pg_type), overloads AS (
    SELECT proname::text, proargtypes::oid[], prorettype, proretset, provariadic FROM pg_proc WHERE prokind = 'f'
    UNION ALL SELECT oprname, array_remove(ARRAY[oprleft, oprright], 0), oprresult, false, 0 FROM pg_operator)
SELECT proname, ARRAY(SELECT name FROM unnest(proargtypes) WITH ORDINALITY AS a (oid) JOIN named USING (oid)
    ORDER BY ordinality), (SELECT name FROM named WHERE oid = prorettype), proretset, provariadic <> 0
FROM overloads ORDER BY 1, 2
"""


def parse(text: str) -> Forms:
    forms: Forms = defaultdict(list)
    for line in filter(None, text.splitlines()):
        result, rest = line.split(": ", 1)
        forms[result] += rest.split("; ")
    return forms


def form_of(name: str, types: list[str]) -> str:
    words = next((words.split() for names, words in ARGUMENTS.items() if name in names.split()), [])
    if name == "to_char":
        words = ["time_template" if types[0].startswith(("time", "interval")) else "number_template"]
    holes = []
    for kind in types:
        word = words.pop(0) if words and kind in ("text", "bpchar") else "-"
        word = "small" if kind in ("int4", "int8") and name in SIZED.split() else "charset" if kind == "name" else word
        holes.append(f"{{{kind}}}" if word == "-" else f"{{@{word}}}")
    if name == "generate_series":
        starts = {"numeric": "{@small} * 0.5", "timestamp": "timestamp '2024-03-08' + {@small} * interval '9 h'"}
        starts |= {"timestamptz": starts["timestamp"].replace("stamp", "stamptz"), "interval": "interval '1 day'"}
        holes = [starts.get(kind, f"{{@small}}::{kind}") for kind in types]
    if name in FUNCTIONS:
        return f"{name}({', '.join(holes)})"
    return f"({' '.join([*holes[:-1], name, holes[-1]])})"


def load(postgres: Server) -> Forms:
    """By the type of their result. Those that return sets are under `set`."""
    forms = parse(TAME + SYNTAX)
    for name, arguments, result, is_set, is_variadic in postgres.sql(OVERLOADS):
        *types, result = (POLYMORPHIC.get(kind, kind) for kind in (*arguments, result))
        known = {*EDGES, *POLYMORPHIC.values(), *(["name"] if name.startswith("convert") else [])}
        reads_the_clock = name == "age" and len(types) == 1
        if (
            name in FUNCTIONS + OPERATORS.split()
            and {*types, result} <= known
            and name != "||/"
            and not reads_the_clock
        ):
            if is_variadic:
                types[-1:] = [types[-1].removesuffix("[]")] * 2
            forms["set" if is_set else result].append(form_of(name, types))
    return forms
