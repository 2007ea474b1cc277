//! `date_trunc`, which most queries over time group by. DataFusion's goes through a calendar for every row, and in
//! nanoseconds, which end in 2262.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use millrace_types::time::{Truncator, Unit, Zone, timestamp_from_unix, timestamp_to_unix};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct DateTrunc {
    unit: Unit,
    zone: Zone,
    name: String,
    signature: Signature,
}

impl DateTrunc {
    pub fn new(unit: Unit, zone: Zone) -> Self {
        Self { unit, zone, name: format!("date_trunc {unit:?}"), signature: Signature::any(1, Volatility::Immutable) }
    }
}

impl ScalarUDFImpl for DateTrunc {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (array, mut truncator) = (call.args[0].to_array(call.number_rows)?, Truncator::new(self.unit, self.zone));
        let times = array.as_primitive::<TimestampMicrosecondType>();
        let starts =
            times.values().iter().map(|micros| timestamp_to_unix(truncator.truncate(timestamp_from_unix(*micros))));
        let starts = TimestampMicrosecondArray::new(starts.collect(), times.nulls().cloned());
        Ok(ColumnarValue::Array(Arc::new(starts.with_timezone_opt(times.timezone()))))
    }
}
