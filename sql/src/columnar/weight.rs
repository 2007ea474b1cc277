//! What values would take if they were copied. That may be far more than their array takes, since rows can share text.

use std::ops::Range;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::DataType;

const VIEW_BYTES: usize = 16;

/// Whether its values have no fixed size.
pub fn has_weight(ty: &DataType) -> bool {
    matches!(ty, DataType::Utf8View | DataType::Binary | DataType::List(_))
}

/// Values of a fixed size count only as elements of a list.
pub fn weight(array: &dyn Array) -> usize {
    weight_of(array, 0..array.len(), true)
}

/// Whether a second row with one of its values holds a copy. Text is shared.
pub fn is_copied(ty: &DataType) -> bool {
    matches!(ty, DataType::Binary | DataType::List(_))
}

/// Adds to each row's size what one more copy of its value takes.
pub fn add_copies(array: &dyn Array, sizes: &mut [usize]) {
    if is_copied(array.data_type()) {
        sizes.iter_mut().enumerate().for_each(|(row, size)| *size += weight_of(array, row..row + 1, false));
    }
}

/// The most that one more copy of a row adds to an array.
pub fn widest_copy(array: &dyn Array) -> usize {
    let rows = if is_copied(array.data_type()) { array.len() } else { 0 };
    (0..rows).map(|row| weight_of(array, row..row + 1, false)).max().unwrap_or(0)
}

fn weight_of(array: &dyn Array, rows: Range<usize>, counts_text: bool) -> usize {
    let span = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    match array.data_type() {
        DataType::Utf8View if counts_text => {
            array.as_string_view().views()[rows.start..rows.end].iter().map(|view| *view as u32 as usize).sum()
        }
        DataType::Binary => span(array.as_binary::<i32>().value_offsets()).len(),
        DataType::List(element) => {
            let lists = array.as_list::<i32>();
            let (elements, each) = (span(lists.value_offsets()), element.data_type().primitive_width());
            elements.len() * each.unwrap_or(VIEW_BYTES) + weight_of(lists.values().as_ref(), elements, counts_text)
        }
        _ => 0,
    }
}
