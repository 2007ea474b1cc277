//! Parquet's types.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{Field, Float64Type, Int8Type};
use parquet::arrow::ArrowWriter;

use super::{gzip, load, refused};

fn file(array: impl Array + 'static) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter([("The V", Arc::new(array) as ArrayRef)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn each_type_keeps_its_values() {
    let inner: ArrayRef = Arc::new(StringArray::from(vec!["a\"b"]));
    let mut map = MapBuilder::new(None, Int32Builder::new(), Float64Builder::new());
    map.keys().append_value(1);
    map.values().append_value(0.5);
    map.append(true).unwrap();
    let interval = [("months", 1), ("days", -2), ("microseconds", 3_500_000)]
        .map(|(unit, count)| (unit, Arc::new(Int64Array::from(vec![count])) as ArrayRef));
    let list = ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(1.5), None, Some(f64::NAN)]), None]);
    for (file, expected) in [
        (file(BooleanArray::from(vec![Some(true), None])), "boolean: t / ∅"),
        (file(UInt64Array::from(vec![u64::MAX])), "numeric(20,0): 18446744073709551615"),
        (file(Float32Array::from(vec![0.1, f32::NAN, f32::INFINITY])), "real: 0.1 / NaN / Infinity"),
        (file(Float64Array::from(vec![1.234, 5e-324])), "double precision: 1.234 / 5e-324"),
        (file(Decimal128Array::from(vec![-1230]).with_precision_and_scale(9, 3).unwrap()), "numeric(9,3): -1.230"),
        (file(StringArray::from(vec![" 007", "NULL", ""])), "text:  007 / NULL / "),
        (file([Some("NA"), None].into_iter().collect::<DictionaryArray<Int8Type>>()), "text: NA / ∅"),
        (file(BinaryArray::from(vec![&b"\0\xff"[..], b""])), "bytea: \\x00ff / \\x"),
        (file(Date32Array::from(vec![1, i32::MAX, -800_000])), "date: 1970-01-02 / infinity / 0222-09-04 BC"),
        (file(Time64MicrosecondArray::from(vec![1])), "time without time zone: 00:00:00.000001"),
        (file(TimestampNanosecondArray::from(vec![1600])), "timestamp without time zone: 1970-01-01 00:00:00.000002"),
        (
            file(TimestampMillisecondArray::from(vec![0]).with_timezone("Asia/Tokyo")),
            "timestamp with time zone: 1970-01-01 00:00:00+00",
        ),
        (file(DurationMillisecondArray::from(vec![1500, -90_000])), "interval: 00:00:01.5 / -00:01:30"),
        (file(StructArray::try_from(interval.to_vec()).unwrap()), "interval: 1 mon -2 days +00:00:03.5"),
        (file(list), "double precision[]: {1.5,NULL,NaN} / ∅"),
        (
            file(StructArray::from(vec![(Arc::new(Field::new("k", inner.data_type().clone(), true)), inner)])),
            r#"jsonb: {"k": "a\"b"}"#,
        ),
        (file(map.finish()), r#"jsonb: {"1": 0.5}"#),
    ] {
        for file in [gzip(&file), file] {
            let loaded = load(file, "", "");
            assert_eq!(format!("{}: {}", loaded.columns, loaded.rows), format!("the_v {expected}"));
        }
    }
}

#[test]
fn a_fault_names_its_row() {
    let file = file(Int64Array::from_iter_values(30_000..33_000));
    refused(&file, "the_v=int2", "", &["row 2769, column \"The V\"", "out of range"]);
    refused(&file[..file.len() / 2], "", "", &["Parquet data cannot be read"]);
}
