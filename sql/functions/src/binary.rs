//! Hashes, encodings, and the bytes and bits of a `bytea`.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use md5::Md5;
use millrace_types::tuple::check_size;
use millrace_types::{Error, Result, Scalar, SqlState, parse_text, utf8};
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use crate::formatting::invalid;
use crate::{Call, Library, Raw};

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));
/// They make a line of 76 characters.
const BASE64_LINE_BYTES: usize = 57;

pub fn add(library: &mut Library) {
    library.add_each(&["md5(text) -> text", "md5(bytea) -> text"], |call| Ok(hex::encode(digest::<Md5>(call)?.0)));
    library.add("sha224(bytea) -> bytea", digest::<Sha224>);
    library.add("sha256(bytea) -> bytea", digest::<Sha256>);
    library.add("sha384(bytea) -> bytea", digest::<Sha384>);
    library.add("sha512(bytea) -> bytea", digest::<Sha512>);
    library.add("encode(bytea, text) -> text", encode);
    library.add("decode(text, text) -> bytea", decode);
    library.add_each(&["convert_to(text, name) -> bytea", "convert_from(bytea, name) -> text"], |call| {
        let name = call.text(1)?;
        match name.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_ascii_lowercase().as_str() {
            "utf8" | "unicode" => Ok(utf8(call.bytes(0)?)?.to_owned()),
            _ => Err(Error::unsupported(format!("conversion with encoding \"{name}\""), "Use 'UTF8'.")),
        }
    });
    library.add("bit_count(bytea) -> int8", |call| Ok(call.bytes(0)?.iter().map(|it| it.count_ones()).sum::<u32>()));
    library.add("get_byte(bytea, int4) -> int4", |call| Ok(i32::from(call.bytes(0)?[index(call, 1)?])));
    library.add("get_bit(bytea, int8) -> int4", |call| {
        let bit = index(call, 8)?;
        Ok(i32::from(call.bytes(0)?[bit / 8] >> (bit % 8) & 1))
    });
    library.add("set_byte(bytea, int4, int4) -> bytea", |call| {
        let mut bytes = call.bytes(0)?.to_vec();
        bytes[index(call, 1)?] = call.int(2)? as u8;
        Ok(Raw(bytes))
    });
    library.add("set_bit(bytea, int8, int4) -> bytea", |call| {
        let (mut bytes, bit) = (call.bytes(0)?.to_vec(), index(call, 8)?);
        match call.int(2)? {
            0 => bytes[bit / 8] &= !(1 << (bit % 8)),
            1 => bytes[bit / 8] |= 1 << (bit % 8),
            _ => return Err(invalid("new bit must be 0 or 1")),
        }
        Ok(Raw(bytes))
    });
}

fn digest<D: Digest>(call: &Call<'_>) -> Result<Raw> {
    Ok(Raw(D::digest(call.bytes(0)?).to_vec()))
}

/// The second argument, as a place in the first.
fn index(call: &Call<'_>, places_per_byte: i64) -> Result<usize> {
    let (index, last) = (call.int(1)?, call.bytes(0)?.len() as i64 * places_per_byte - 1);
    if !(0..=last).contains(&index) {
        return Err(SqlState::ARRAY_SUBSCRIPT_ERROR.error(format!("index {index} out of valid range, 0..{last}")));
    }
    Ok(index as usize)
}

fn unknown_encoding(name: &str) -> Error {
    invalid(format!("unrecognized encoding: \"{name}\""))
}

fn encode(call: &Call<'_>) -> Result<String> {
    let (bytes, mut text) = (call.bytes(0)?, String::new());
    match call.text(1)?.to_ascii_lowercase().as_str() {
        "hex" => text = hex::encode(bytes),
        "base64" => bytes.chunks(BASE64_LINE_BYTES).for_each(|line| {
            BASE64.encode_string(line, &mut text);
            text.extend((line.len() == BASE64_LINE_BYTES).then_some('\n'));
        }),
        "escape" => bytes.iter().for_each(|byte| match byte {
            0 | 128.. => text += &format!("\\{byte:03o}"),
            b'\\' => text += "\\\\",
            _ => text.push(char::from(*byte)),
        }),
        name => return Err(unknown_encoding(name)),
    }
    check_size(text.len()).map(|()| text)
}

fn decode(call: &Call<'_>) -> Result<Raw> {
    let (text, mut bytes) = (call.text(0)?, Vec::new());
    match call.text(1)?.to_ascii_lowercase().as_str() {
        "hex" => parse_text(Scalar::Bytea.into(), &format!("\\x{text}"), call.context, &mut bytes)?,
        "base64" => {
            let symbols = text.replace([' ', '\t', '\n', '\r'], "");
            BASE64.decode_vec(symbols, &mut bytes).map_err(|error| invalid(format!("invalid base64: {error}")))?;
        }
        "escape" if text.starts_with("\\x") => {
            return Err(SqlState::INVALID_TEXT.error("invalid input syntax for type bytea"));
        }
        "escape" => parse_text(Scalar::Bytea.into(), text, call.context, &mut bytes)?,
        name => return Err(unknown_encoding(name)),
    }
    Ok(Raw(bytes))
}
