//! COPY's `ENCODING`. Each one here is UTF-8 or extends ASCII by single bytes, so lines and fields end at the same
//! bytes in all of them.

use encoding_rs as sets;

use crate::{Error, Result, SqlState};

/// Postgres's name, its other names, and the characters from 0xA0 up. A code page also has some below that.
#[rustfmt::skip]
static SINGLE_BYTE: [(&str, &str, &sets::Encoding); 25] = [
    ("LATIN1", "iso88591", &sets::WINDOWS_1252_INIT),
    ("LATIN2", "iso88592", &sets::ISO_8859_2_INIT),
    ("LATIN3", "iso88593", &sets::ISO_8859_3_INIT),
    ("LATIN4", "iso88594", &sets::ISO_8859_4_INIT),
    ("LATIN5", "iso88599", &sets::WINDOWS_1254_INIT),
    ("LATIN6", "iso885910", &sets::ISO_8859_10_INIT),
    ("LATIN7", "iso885913", &sets::ISO_8859_13_INIT),
    ("LATIN8", "iso885914", &sets::ISO_8859_14_INIT),
    ("LATIN9", "iso885915", &sets::ISO_8859_15_INIT),
    ("LATIN10", "iso885916", &sets::ISO_8859_16_INIT),
    ("ISO_8859_5", "iso88595", &sets::ISO_8859_5_INIT),
    ("ISO_8859_6", "iso88596", &sets::ISO_8859_6_INIT),
    ("ISO_8859_7", "iso88597", &sets::ISO_8859_7_INIT),
    ("ISO_8859_8", "iso88598", &sets::ISO_8859_8_INIT),
    ("WIN866", "windows866 alt", &sets::IBM866_INIT),
    ("WIN874", "windows874", &sets::WINDOWS_874_INIT),
    ("WIN1250", "windows1250", &sets::WINDOWS_1250_INIT),
    ("WIN1251", "windows1251 win", &sets::WINDOWS_1251_INIT),
    ("WIN1252", "windows1252", &sets::WINDOWS_1252_INIT),
    ("WIN1253", "windows1253", &sets::WINDOWS_1253_INIT),
    ("WIN1254", "windows1254", &sets::WINDOWS_1254_INIT),
    ("WIN1256", "windows1256", &sets::WINDOWS_1256_INIT),
    ("WIN1257", "windows1257", &sets::WINDOWS_1257_INIT),
    ("WIN1258", "windows1258 abc tcvn tcvn5712 vscii", &sets::WINDOWS_1258_INIT),
    ("KOI8R", "koi8", &sets::KOI8_R_INIT),
];

const ONLY_IN_POSTGRES: &str = "big5 euccn eucjis2004 eucjp euckr euctw gb18030 gbk johab koi8u mskanji muleinternal \
    shiftjis shiftjis2004 sjis uhc win1255 win932 win936 win949 win950 windows1255 windows932 windows936 windows949 \
    windows950";

/// An encoding other than UTF-8.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    name: &'static str,
    /// What the bytes from 0x80 up stand for.
    upper_half: Vec<Option<char>>,
}

impl Encoding {
    /// `None` if there is nothing to convert.
    pub fn named(given: &str) -> Result<Option<Self>> {
        let key = given.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_ascii_lowercase();
        let is_among = |names: &str| names.split(' ').any(|name| name == key);
        if is_among("utf8 unicode sqlascii") {
            return Ok(None);
        }
        if is_among(ONLY_IN_POSTGRES) {
            let hint = "Convert the data to UTF8, as with iconv, or load it with millrace import --encoding.";
            return Err(Error::unsupported(format!("encoding {given}"), hint));
        }
        let found = SINGLE_BYTE.iter().find(|(name, others, _)| name.eq_ignore_ascii_case(&key) || is_among(others));
        let (name, _, set) = found.ok_or_else(|| {
            SqlState::INVALID_PARAMETER_VALUE.error("argument to option \"encoding\" must be a valid encoding name")
        })?;
        // The library follows browsers, which read LATIN1 as WIN1252 and fill a code page's gaps with controls.
        let is_code_page = name.starts_with(['W', 'K']);
        let character = |byte: u8| match byte {
            ..0xa0 if !is_code_page => Some(char::from(byte)),
            _ => set.decode_without_bom_handling_and_without_replacement(&[byte])?.chars().find(|c| !c.is_control()),
        };
        Ok(Some(Self { name, upper_half: (0x80..=0xff).map(character).collect() }))
    }

    pub(super) fn decode(&self, bytes: &[u8]) -> Result<String> {
        let character =
            |&byte: &u8| match byte {
                0 => Err(SqlState::INVALID_ENCODING
                    .error(format!("invalid byte sequence for encoding \"{}\": 0x00", self.name))),
                1..0x80 => Ok(char::from(byte)),
                _ => self.upper_half[usize::from(byte - 0x80)].ok_or_else(|| no_equivalent(&[byte], self.name, "UTF8")),
            };
        bytes.iter().map(character).collect()
    }

    /// Converts the UTF-8 that `out` ends with, from `start` on.
    pub(super) fn encode(&self, out: &mut Vec<u8>, start: usize) -> Result<()> {
        if out[start..].is_ascii() {
            return Ok(());
        }
        for c in crate::utf8(&out.split_off(start))?.chars() {
            let upper = || self.upper_half.iter().position(|known| *known == Some(c)).map(|index| 0x80 + index as u8);
            let byte = if c.is_ascii() { Some(c as u8) } else { upper() };
            out.push(byte.ok_or_else(|| no_equivalent(c.to_string().as_bytes(), "UTF8", self.name))?);
        }
        Ok(())
    }
}

fn no_equivalent(bytes: &[u8], from: &str, to: &str) -> Error {
    let bytes = bytes.iter().map(|byte| format!("0x{byte:02x}")).collect::<Vec<_>>().join(" ");
    SqlState::UNTRANSLATABLE_CHARACTER.error(format!(
        "character with byte sequence {bytes} in encoding \"{from}\" has no equivalent in encoding \"{to}\""
    ))
}
