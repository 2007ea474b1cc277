//! Keys compare as Postgres 15 compares the values.

use millrace_functions::order::key;
use millrace_types::{Context, Scalar, SqlState, Type, parse_text, record};

/// Each type's values in rising order, with ` < ` or ` = ` between them.
const CHAINS: &[(&str, &str)] = &[
    ("bool", "f < t"),
    ("int4", "-2147483648 < -1 < 0 < 1 < 256"),
    ("oid", "0 < 1 < 4294967295"),
    ("float4", "-inf < -1 < -0 = 0 < 1e-40 < inf < nan = -nan"),
    ("float8", "-inf < -2 < -1 < -0 = 0 < 1e-310 < 1 < inf < nan = -nan"),
    ("numeric", "-1e100 < -10000 < -1.0001 < -1 = -1.00 < -1e-50 < 0 = 0.00 < 1e-50 < 1 < 1.00000001 < 9999 < 1e4"),
    ("text", " < A < a < a  < ab < é"),
    ("bpchar", " =   < a = a   < a\t < b"),
    ("bytea", r"\x < \x00 < \x0000 < \x0001 < \x01 < \xff"),
    ("date", "-infinity < 0001-01-01 BC < 1999-12-31 < 2000-01-01 < infinity"),
    ("interval", "-1 mon < -1 day 23:00 < 0 < 1 day = 24:00 < 30 days = 1 mon < 1 year = 360 days"),
    ("int2vector", " < 1 < 1 5 < 2"),
    ("oidvector", " < 1 < 2 < 1 5"),
    ("int4[]", "{} < {-1} < {1} < {1,2} < {1,NULL} < {2} < {NULL}"),
    ("text[]", r#"{""} < {a,z} < {ab} < {NULL}"#),
    ("jsonb", r#"[] < null < "" < "\n" < "a" < -1 < 1 = 1.0 < false < true < [null] < [9] < [[]] < [0,0] < {}"#),
    ("jsonb", r#"{"aa":1} < {"b":0} < {"b":1} = {"b":1.0} < {"b":1,"d":1} < {"aa":1,"c":1}"#),
];

fn key_of(ty: Type, value: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    key(ty, value, &mut out).unwrap();
    out
}

#[test]
fn keys_rise_with_their_values() {
    for (name, chain) in CHAINS {
        let scalar = Scalar::named(name.trim_end_matches("[]"), &[]).unwrap();
        let scalar = if scalar.is_numeric() { Scalar::ExactNumeric } else { scalar };
        let ty = Type { scalar, is_array: name.ends_with("[]") };
        let of_text = |text| {
            let mut value = Vec::new();
            parse_text(ty, text, &Context::default(), &mut value).unwrap();
            key_of(ty, &value)
        };
        let mut last = Vec::new();
        for equals in chain.split(" < ") {
            let keys: Vec<_> = equals.split(" = ").map(of_text).collect();
            assert!(keys.iter().all(|key| *key == keys[0]), "{name}: {equals}");
            assert!(last < keys[0] && (last.is_empty() || !keys[0].starts_with(&last)), "{name}: {equals}");
            last = keys[0].clone();
        }
    }
}

#[test]
fn records_compare_by_their_fields_and_not_their_names() {
    let row = |name, first: &str, second: Option<&str>| {
        let fields = [(name, Type::TEXT, Some(first.as_bytes())), ("f2", Type::TEXT, second.map(str::as_bytes))];
        key_of(Scalar::Record.into(), &record::encode(fields))
    };
    assert_eq!(row("x", "a", None), row("y", "a", None));
    assert!([row("x", "a", Some("z")), row("x", "a", None), row("x", "ab", Some(""))].is_sorted_by(|a, b| a < b));
}

#[test]
fn json_has_no_order() {
    assert_eq!(key(Scalar::Json.into(), b"1", &mut Vec::new()).unwrap_err().state, SqlState::UNDEFINED_FUNCTION);
}
