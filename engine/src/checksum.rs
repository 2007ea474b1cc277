//! CRC32C, the checksum of everything that is stored.

use crc_fast::{CrcAlgorithm, Digest};

pub fn crc32c(data: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(data)
}

/// The checksum of the bytes that had `checksum`, followed by `data`.
pub fn crc32c_append(checksum: u32, data: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, u64::from(!checksum));
    digest.update(data);
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_is_the_standard_one_however_its_bytes_are_cut() {
        assert_eq!(crc32c(b"123456789"), 0xe306_9283);
        let data = Vec::from_iter((0..5000u32).map(|index| (index * 31 % 251) as u8));
        for cut in [0, 1, 7, 255, 256, 4097, 5000] {
            assert_eq!(crc32c_append(crc32c(&data[..cut]), &data[cut..]), crc32c(&data));
        }
    }
}
