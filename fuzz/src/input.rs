//! Choices taken from the front of a fuzzer's input. Past its end, every byte is 0.

/// Between messages. Unlike a length, it survives a mutation that makes one longer.
pub const SEPARATOR: &[u8] = b"\xfe|\xfe";

pub fn separated(data: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (ends, mut start) = (memchr::memmem::find_iter(data, SEPARATOR).chain([data.len()]), 0);
    ends.map(move |end| &data[std::mem::replace(&mut start, end + SEPARATOR.len())..end])
}

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()].clone()
    }

    pub fn take(&mut self, most: usize) -> &'a [u8] {
        self.0.split_off(..most.min(self.0.len())).unwrap_or_default()
    }
}
