//! Seeded property tests of the codecs and of COPY's formats.

use millrace_types::copy::{CopyFormat, Header, Options, Reader, Writer};
use millrace_types::numeric::Numeric;
use millrace_types::time::{Interval, MICROS_PER_DAY, Zone};
use millrace_types::tuple::{self, RowsBuilder};
use millrace_types::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const FORMATS: [CopyFormat; 4] = [CopyFormat::Text, CopyFormat::Csv, CopyFormat::Binary, CopyFormat::Jsonl];
const ZONES: [&str; 4] = ["UTC", "America/New_York", "Australia/Lord_Howe", "-3.5"];

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(5492),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn context(zone: &str) -> Context {
    Context { zone: Zone::from_setting(zone).unwrap(), ..Context::default() }
}

fn written(write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    write(&mut out).map(|()| out)
}

fn from_text(ty: impl Into<Type>, text: &str) -> Result<Vec<u8>> {
    written(|out| parse_text(ty.into(), text, &Context::default(), out))
}

fn to_text(ty: Type, value: &[u8], context: &Context) -> String {
    String::from_utf8(written(|out| format_text(ty, value, context, out)).unwrap()).unwrap()
}

fn any_type() -> impl Strategy<Value = Type> {
    let modified = [
        Scalar::Numeric(Some((12, 3))),
        Scalar::Numeric(Some((38, 38))),
        Scalar::Varchar(Some(40)),
        Scalar::Char(Some(40)),
    ];
    let scalars: Vec<Scalar> = Scalar::all().chain(modified).collect();
    (proptest::sample::select(scalars), proptest::bool::weighted(0.25))
        .prop_map(|(scalar, is_array)| Type { scalar, is_array })
}

/// Text made of what the formats treat specially.
fn awkward_text() -> impl Strategy<Value = String> {
    let pieces =
        ["\\", "\"", ",", "\t", "\n", "\r", "\\N", "\\.", "NULL", "{", "}", " ", "é", "🙂", "a", "\x08", "'", ";"];
    proptest::collection::vec(proptest::sample::select(pieces.to_vec()), 0..6).prop_map(|pieces| pieces.concat())
}

fn json_text() -> impl Strategy<Value = String> {
    let string = || {
        awkward_text().prop_map(|text| {
            let mut out = Vec::new();
            json::quote(text.as_bytes(), &mut out);
            String::from_utf8(out).unwrap()
        })
    };
    let leaf = prop_oneof![string(), "-?(0|[1-9][0-9]{0,30})(\\.[0-9]{1,9})?([eE]-?[0-9])?", "true|false"];
    leaf.prop_recursive(3, 12, 3, move |inner| {
        let member = (string(), inner.clone()).prop_map(|(key, value)| format!("{key} :{value}"));
        prop_oneof![
            proptest::collection::vec(inner, 0..3).prop_map(|items| format!("[{}]", items.join(","))),
            proptest::collection::vec(member, 0..3).prop_map(|members| format!("{{{}}}", members.join(", "))),
        ]
    })
}

fn scalar_value(scalar: Scalar) -> BoxedStrategy<Vec<u8>> {
    let parsed =
        move |text: BoxedStrategy<String>| text.prop_map(move |text| from_text(scalar, &text).unwrap()).boxed();
    let bytes = |size: std::ops::Range<usize>| proptest::collection::vec(any::<u8>(), size).boxed();
    let micros = |values: BoxedStrategy<i64>| values.prop_map(|micros| micros.to_be_bytes().to_vec()).boxed();
    match scalar {
        Scalar::Bool => parsed("t|f".boxed()),
        Scalar::Int2 | Scalar::Int4 | Scalar::Int8 | Scalar::Uuid => {
            let size = Type::of(scalar).size() as usize;
            bytes(size..size + 1)
        }
        Scalar::Float4 => parsed(any::<u32>().prop_map(|bits| f32::from_bits(bits).to_string()).boxed()),
        Scalar::Float8 => parsed(
            prop_oneof![any::<u64>().prop_map(f64::from_bits), -1e17..1e17].prop_map(|value| value.to_string()).boxed(),
        ),
        Scalar::Numeric(None) => parsed("-?[0-9]{1,19}\\.[0-9]{0,22}".boxed()),
        Scalar::Numeric(Some((38, 38))) => parsed("-?0\\.[0-8]{0,40}".boxed()),
        Scalar::Numeric(_) => parsed("-?[0-9]{1,8}\\.[0-9]{0,5}".boxed()),
        Scalar::Text | Scalar::Varchar(_) | Scalar::Char(_) => parsed(awkward_text().boxed()),
        Scalar::Json | Scalar::Jsonb => parsed(json_text().boxed()),
        Scalar::Bytea => bytes(0..12),
        Scalar::Date => prop_oneof![-2_451_545..2_145_031_949, -800_000..40_000, Just(i32::MIN), Just(i32::MAX)]
            .prop_map(|days: i32| days.to_be_bytes().to_vec())
            .boxed(),
        Scalar::Time(_) => micros((0..=MICROS_PER_DAY).boxed()),
        Scalar::Timestamp(_) | Scalar::Timestamptz(_) => {
            let days = |days: std::ops::Range<i64>| days.start * MICROS_PER_DAY..days.end * MICROS_PER_DAY;
            micros(
                prop_oneof![days(-2_451_544..106_741_024), days(-50_000..50_000), Just(i64::MIN), Just(i64::MAX)]
                    .boxed(),
            )
        }
        Scalar::Interval => (any::<i32>(), any::<i32>(), -i64::MAX / 1000..i64::MAX / 1000, 0..8u8)
            .prop_map(|(months, days, micros, zeros)| {
                let mut out = Vec::new();
                let keep = |bit: u8| i32::from(zeros >> bit & 1);
                Interval { months: months * keep(0), days: days * keep(1), micros: micros * i64::from(keep(2)) }
                    .encode(&mut out);
                out
            })
            .boxed(),
        other => unreachable!("no table holds {other}"),
    }
}

fn value(ty: Type) -> BoxedStrategy<Vec<u8>> {
    if !ty.is_array {
        return scalar_value(ty.scalar);
    }
    let encode = move |elements: Vec<Option<Vec<u8>>>| {
        let put = |out: &mut Vec<u8>| {
            elements.iter().for_each(|element| tuple::put_field(out, element.as_deref()));
            Ok(())
        };
        written(|out| array::encode(ty.scalar, out, put)).unwrap()
    };
    proptest::collection::vec(proptest::option::of(scalar_value(ty.scalar)), 0..4).prop_map(encode).boxed()
}

fn typed_value() -> impl Strategy<Value = (Type, Vec<u8>)> {
    any_type().prop_flat_map(|ty| (Just(ty), value(ty)))
}

/// Columns, and rows of them as tuples.
fn table() -> impl Strategy<Value = (Vec<Column>, Vec<Vec<u8>>)> {
    proptest::collection::vec(any_type(), 1..4).prop_flat_map(|types| {
        let columns: Vec<Column> =
            types.iter().enumerate().map(|(index, ty)| Column::new(format!("c,\"{index}"), *ty)).collect();
        let fields: Vec<_> = types.iter().map(|ty| proptest::option::of(value(*ty))).collect();
        let row = fields.prop_map(|fields| {
            let mut rows = RowsBuilder::default();
            rows.push(fields.iter().map(Option::as_deref));
            rows.finish().get(0).to_vec()
        });
        (Just(columns), proptest::collection::vec(row, 0..4))
    })
}

fn copy_in(columns: &[Column], options: &Options, data: &[u8], piece: usize) -> Result<Vec<Vec<u8>>> {
    let mut reader = Reader::new("t", columns.to_vec(), options.clone(), Context::default(), 1 << 20);
    data.chunks(piece).try_for_each(|piece| reader.push(piece))?;
    reader.finish()?;
    Ok(reader.take().rows.iter().map(<[u8]>::to_vec).collect())
}

fn copy_out(columns: &[Column], options: &Options, rows: &[Vec<u8>]) -> Vec<u8> {
    let writer = Writer::new(columns.to_vec(), options.clone(), Context::default());
    let mut data = writer.header().unwrap();
    rows.iter().for_each(|row| writer.row(row, &mut data).unwrap());
    [&data, writer.trailer()].concat()
}

/// Overwrites, drops or inserts a few bytes.
fn mangle(mut data: Vec<u8>, edits: &[(usize, u8, u8)]) -> Vec<u8> {
    for &(at, byte, how) in edits {
        match (at.checked_rem(data.len()), how % 3) {
            (Some(at), 0) => data[at] = byte,
            (Some(at), 1) => _ = data.remove(at),
            (at, _) => data.insert(at.unwrap_or(0), byte),
        }
    }
    data
}

fn edits() -> impl Strategy<Value = Vec<(usize, u8, u8)>> {
    let byte = prop_oneof![any::<u8>(), proptest::sample::select(b"0199-+.:e \\\",{}[]\n\r".to_vec())];
    proptest::collection::vec((any::<usize>(), byte, any::<u8>()), 1..4)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_value_reads_back_from_its_text_and_its_binary((ty, value) in typed_value(), zone in proptest::sample::select(ZONES.to_vec())) {
        let context = context(zone);
        let text = to_text(ty, &value, &context);
        prop_assert_eq!(written(|out| parse_text(ty, &text, &context, out)), Ok(value.clone()), "{}", text);
        prop_assert_eq!(written(|out| parse_binary(ty, &value, &context, out)), Ok(value));
    }

    #[test]
    fn mangled_input_is_refused_or_canonical((ty, value) in typed_value(), edits in edits()) {
        let context = context("Europe/Paris");
        let text = String::from_utf8_lossy(&mangle(to_text(ty, &value, &context).into_bytes(), &edits)).replace('\0', "");
        let as_text = written(|out| parse_text(ty, &text, &context, out));
        let as_binary = written(|out| parse_binary(ty, &mangle(value, &edits), &context, out));
        for accepted in [as_text, as_binary].into_iter().flatten() {
            to_text(ty, &accepted, &context);
            prop_assert_eq!(written(|out| parse_binary(ty, &accepted, &context, out)), Ok(accepted));
        }
    }

    #[test]
    fn a_cast_fails_or_gives_a_valid_value((from, value) in typed_value(), to in any_type()) {
        let context = context("Asia/Tokyo");
        if can_cast(from, to, CastKind::Explicit).is_ok()
            && let Ok(converted) = written(|out| cast(&value, from, to, CastKind::Explicit, &context, out))
        {
            prop_assert_eq!(written(|out| parse_binary(to, &converted, &context, out)), Ok(converted));
        }
    }

    #[test]
    fn a_numeric_rounds_as_integer_arithmetic_does(value in -10i128.pow(30)..10i128.pow(30), scale in 0..25i8, fewer in 0..12u32) {
        let (unit, kept) = (10i128.pow(fewer.min(scale as u32)), (scale as u8).saturating_sub(fewer as u8));
        prop_assert_eq!(Numeric::from_scaled(value, scale).to_scaled(kept), Some((value + unit / 2 * value.signum()) / unit));
    }

    #[test]
    fn copy_reads_back_what_it_wrote_however_it_is_cut(
        (columns, rows) in table(), format in proptest::sample::select(FORMATS.to_vec()), piece in 1..40usize, custom in any::<bool>()
    ) {
        let mut options = Options::new(format);
        if custom && matches!(format, CopyFormat::Text | CopyFormat::Csv) {
            options = Options { delimiter: b';', quote: b'\'', escape: b'\\', header: Header::Match, ..options };
        }
        prop_assert_eq!(copy_in(&columns, &options, &copy_out(&columns, &options, &rows), piece), Ok(rows));
    }

    #[test]
    fn mangled_copy_input_has_one_outcome_however_it_is_cut(
        (columns, rows) in table(), format in proptest::sample::select(FORMATS.to_vec()), piece in 1..9usize, edits in edits()
    ) {
        let options = Options::new(format);
        let data = mangle(copy_out(&columns, &options, &rows), &edits);
        prop_assert_eq!(copy_in(&columns, &options, &data, piece), copy_in(&columns, &options, &data, usize::MAX));
    }
}

#[test]
fn values_print_as_postgres_prints_them() {
    let cases = [
        ("float8", "1e15", "1e+15"),
        ("float8", "100000000000000", "100000000000000"),
        ("float4", "0.00001", "1e-05"),
        ("interval", "1 year -2 mons +3 days -04:05:06.7", "10 mons 3 days -04:05:06.7"),
        ("interval", "-1 mon 1.5 days", "-1 mons +1 day 12:00:00"),
        ("date", "March 15, 44 BC", "0044-03-15 BC"),
        ("timestamptz", "2024-01-01T12:00:00.1234567+05:30", "2024-01-01 06:30:00.123457+00"),
        ("jsonb", r#"{"aa":1e2,"b":"\u00e9","b":[]}"#, r#"{"b": [], "aa": 100}"#),
        ("bytea", "a\\\\\\001", "\\x615c01"),
        ("uuid", "{A0EEBC99-9C0B4EF8-BB6D6BB9-BD380A11}", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ];
    for (name, input, output) in cases {
        let ty = Type::of(Scalar::named(name, &[]).unwrap());
        assert_eq!(to_text(ty, &from_text(ty, input).unwrap(), &Context::default()), output);
    }
}

#[test]
fn a_bad_line_is_named_with_its_column() {
    let columns = [Column::new("a", Scalar::Int4), Column::new("b", Scalar::Date)];
    let error =
        copy_in(&columns, &Options::new(CopyFormat::Csv), b"\xef\xbb\xbf1,2024-01-01\r\n2,soon\r\n", 1).unwrap_err();
    assert_eq!(error.state, SqlState::INVALID_DATETIME_FORMAT);
    assert_eq!(error.context.as_deref(), Some("COPY t, line 2, column b: \"soon\""));
}

#[test]
fn the_first_and_last_instants_read_back_in_any_zone_and_are_not_rounded_out_of_range() {
    let last = "294246-12-31 23:59:59.999999+00";
    for (text, zone) in [("4714-11-24 00:00:00+00 BC", "America/New_York"), (last, "Asia/Tokyo")] {
        let value = from_text(Type::TIMESTAMPTZ, text).unwrap();
        assert_eq!(from_text(Type::TIMESTAMPTZ, &to_text(Type::TIMESTAMPTZ, &value, &context(zone))), Ok(value));
    }
    for (scalar, text) in [(Scalar::Timestamp(Some(0)), last), (Scalar::Timestamp(None), "294247-01-01")] {
        assert_eq!(from_text(scalar, text).unwrap_err().state, SqlState::DATETIME_OVERFLOW);
    }
}

#[test]
fn an_empty_header_matches_no_columns() {
    let options = Options { header: Header::Match, ..Options::new(CopyFormat::Csv) };
    assert_eq!(copy_in(&[], &options, b"\n\n", 1), Ok(vec![vec![0, 0]]));
}

#[test]
fn copy_reads_long_rows_from_pieces_of_any_size() {
    let columns = [Column::new("a", Type::of(Scalar::Text))];
    let mut rows = RowsBuilder::default();
    for length in [3, 5000, 1, 2040, 2048, 0, 70_000, 9, 4100, 900] {
        rows.push([Some(&b"a\n\"b".repeat(length)[..length])]);
    }
    let rows = Vec::from_iter(rows.finish().iter().map(<[u8]>::to_vec));
    for options in FORMATS.map(Options::new) {
        let data = copy_out(&columns, &options, &rows);
        for piece in (1000..9000).step_by(257).chain([2048, 65_536]) {
            assert_eq!(copy_in(&columns, &options, &data, piece).as_ref(), Ok(&rows), "pieces of {piece}");
        }
    }
}
