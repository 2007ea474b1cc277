"""The values that statements and tables are made of."""


def split(text: str) -> list[str]:
    return text.split(";")


# For the tables that queries read. No sum or product of a few overflows or is rounded, and values that are equal look
# the same, so that it does not matter which of them a group shows.
TAME = {
    "int4": split("0;1;2;3;-1;5"),
    "int2": split("0;1;2;-3"),
    "int8": split("1;2;3;0;10;-4"),
    "numeric": split("1.00;2.50;-0.25;0.00;3.00;10.10"),
    "float8": split("1;0.5;-2.25;0;3"),
    "text": split("a;b;;B;ab;é;a b"),
    "bool": split("t;f"),
    "date": split("2024-02-29;2024-03-10;2023-12-31;2024-03-11"),
    "timestamptz": split("2024-03-10 06:30Z;2024-03-10 07:30Z;2024-02-29 23:59:59.5Z;2023-11-05 05:30Z"),
    "interval": split("1 day;02:30:00;1 mon 2 days;-00:00:01.5"),
    "int4[]": split("{1,2};{};{3,NULL,1};{2}"),
    "jsonb": split('{"a": 1};[1, "a"];null;{"a": {"b": [2]}, "c": "a"}'),
}

JSON = split(
    r'{"a": 1, "b": [true, null, "x"], "c": {"a": 2.50}};[1, "a", [2, 3], {"a": null}];"é\n\"";1.50;null;true;[];{};'
    r'{"b":1,  "a":"x", "b":2};["a", "b"];{"a": 1};-1e3;"12";[[1, 2], [3]];{"": [], "aa": {}}'
)

EDGES = {
    "bool": split("t;f"),
    "int2": split("0;1;-1;2;7;-12;100;32767;-32768"),
    "int4": split("0;1;-1;2;3;10;-7;255;46341;1000000;2147483647;-2147483648"),
    "int8": split("0;1;-1;3;64;-20;4294967296;9007199254740993;9223372036854775807;-9223372036854775808"),
    "float4": split("0;-0;1;-1.5;0.1;2.5;16777216;1234.567;3e38;1e-38;NaN;Infinity;-Infinity"),
    "float8": split(
        "0;-0;1;-1;0.5;0.1;2.5;-3.5;30;1234.5678;1e15;1e-5;2147483647.5;1e308;5e-324;NaN;Infinity;-Infinity"
    ),
    "numeric": split(
        "0;0.00;1;-1;0.5;1.50;2.5;-2.5;3;10;0.001;1.0001;99.995;-1234.5678;10000;2147483647.5;0.333333333333333333;"
        "12345678901234567890.123456789;1e-20;1e40"
    ),
    "text": [
        *split(r"""a;;abc;b;Hello, World;  a b ;é;straße ÉTÉ;日本語;a,b,,c;abcabc;12;-1.5;t;it's "x" \ y;%_"""),
        "a\nb",
    ],
    "varchar": split("a;;abc;a  ;É;12"),
    "bpchar": split("a;;abc;a  ; b;é "),
    "bytea": split(r"\x;a;abc;\x00ff;\x5c27;\xc3a9;\x000102fffe"),
    "date": split(
        "2024-02-29;2024-01-31;2023-12-31;2024-03-10;2021-01-03;1970-01-01;2000-01-01;1900-03-01;0001-01-01;"
        "0044-03-15 BC;9999-12-31;infinity;-infinity"
    ),
    "time": split("00:00;12:00;01:02:03.456789;23:59:59.999999;24:00;13:30:00.5"),
    "timestamp": split(
        "2024-02-29 12:34:56.789;2024-03-10 02:30;2024-11-03 01:30;2023-12-31 23:59:59.999999;2000-01-01;"
        "1969-12-31 23:59:59.5;2024-01-31 08:00;1883-11-18 12:00;0044-03-15 10:00 BC;2100-07-01;infinity;-infinity"
    ),
    "timestamptz": split(
        "2024-02-29 12:34:56.789Z;2024-03-10 07:00Z;2024-03-09 02:30-05;2024-11-03 05:30Z;2024-11-03 06:30Z;1970-01-01;"
        "2023-12-31 23:59:59.999999+05:30;2024-10-06 02:15;1900-01-01 00:00Z;2100-07-01 00:00Z;infinity;-infinity"
    ),
    "interval": split(
        "0;1 day;24 hours;1 mon;30 days;-1 year -2 mons;1 year 2 mons 3 days 04:05:06.789;-1 day +02:00;15 minutes;"
        "0.000001 s;100 hours;1.5 weeks;1 mon -1 s;1000 years"
    ),
    "uuid": split(
        "00000000-0000-0000-0000-000000000000;A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11;ffffffffffffffffffffffffffffffff"
    ),
    "json": JSON,
    "jsonb": JSON,
    "int4[]": split("{};{1};{1,2,3};{3,NULL,1,1};{NULL};{2147483647,-1}"),
    "int8[]": split("{};{1,2};{NULL,9223372036854775807}"),
    "numeric[]": split("{};{1.50,2};{1,NULL,-0.001}"),
    "float8[]": split("{};{0.5,1};{0.1,NaN,NULL}"),
    "text[]": split(r'{};{a};{a,b};{c,a};{b,0};{1};{-1,a};{"a b",NULL,"","NULL"};{"\"",é}'),
    "bool[]": split("{t,f,NULL};{t}"),
    "date[]": split("{2024-02-29,NULL};{infinity,2000-01-01}"),
    "timestamptz[]": split('{"2024-03-10 07:00Z"};{}'),
}

ZONES = split("UTC;America/New_York;Asia/Kolkata;Australia/Lord_Howe;Europe/London")

# For arguments of which most strings would only be rejected.
WORDS = {
    "unit": split(
        "microseconds;milliseconds;second;minute;hour;day;week;month;quarter;year;decade;century;millennium;epoch;dow;"
        "isodow;doy;isoyear;julian;timezone;timezone_hour"
    ),
    "zone": [*ZONES, "EST", "+03", "UTC+3", "Nowhere"],
    "like": split(r"%;a%;%b%;_;a_c;%c;\%\_;%É%;__%;;h%o%;a#%;%\\%"),
    "similar": split(r'%;a%;(a|b)%;[a-c]+;_{2,};%#"b#"%;a.c;%(b|,)*c'),
    "regex": split(
        r"a;^a;c$;.;b*;a|ab|abc;(a)(b)?;(.*?)(b+)(.*);\s+;\w+;[^a-c];[[:upper:]];\mb;\y;(\d+)\.?(\d*);(?i)É;,;;a.b;"
        r"(a|b)+;^(.)(.*)$;(b|bc){1,2}?;\W;(;[a"
    ),
    "flags": split(";i;g;gi;n;x;c"),
    "replacement": split(r";X;<\1>;\&\&;\2\\"),
    "encoding": split("hex;base64;escape"),
    "charset": split("UTF8;utf-8"),
    "encoded": split(r"6162;YWJj;YQ==;a\\b\001;;f"),
    "format": split("%s;%s and %L;%I;%2$s %1$s;%5s|%-5s|;100%%;%1$L %s"),
    "key": split("a;b;c;0;1;-1;x;"),
    "size": split("1 kB;1.5GB;10;-2 mb;1 x"),
    "name": split('a.b;"A b".C;a.;1a'),
    "time_template": split(
        'YYYY-MM-DD;YYYY-MM-DD HH24:MI:SS.US;HH12:MI AM;FMDay, FMDDth FMMonth YYYY;Dy Mon YY;IYYY-IW-ID;Q "q" WW DDD D;'
        "HH24:MI:SS.MS TZ OF;J SSSS CC;MONTH RM BC;DD/MM/YYYY;YYYYMMDD"
    ),
    "time_text": split("2024-02-29;2024-03-10 02:30:00.5;31/12/1999;20240131;11:30 PM;2023-02-30;2024-09-4"),
    "number_template": split(
        "999;9999.99;FM999,999.00;0000;S999.9;999MI;999PR;FM990.099;9G999D99;RN;9.99EEEE;999th;99V9"
    ),
    "number_text": split("12;-1,234.50;0012;12.5-;<12>; 1"),
    "small": split("0;1;1;2;2;3;5;12;-1;-2;30"),
    "fraction": split("0;0.25;0.5;0.9;1"),
}

# A cast's target, and the type of value that it gives.
CAST_TARGETS = {name: name for name in EDGES} | {
    "numeric(6,2)": "numeric",
    "numeric(3)": "numeric",
    "decimal(38,10)": "numeric",
    "varchar(2)": "varchar",
    "char(4)": "bpchar",
    "character": "bpchar",
    "integer": "int4",
    "double precision": "float8",
    "real": "float4",
    "time(0)": "time",
    "timestamp(2)": "timestamp",
    "timestamp(0) with time zone": "timestamptz",
}

NUMBERS = split("int2;int4;int8;numeric;float4;float8")
STRINGS = split("varchar;bpchar;text")
# Each type casts implicitly to those after it.
FAMILIES = [
    NUMBERS,
    STRINGS,
    split("date;timestamp;timestamptz"),
    split("time;interval"),
    split("int4[];int8[];numeric[]"),
]
