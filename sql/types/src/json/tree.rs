//! A `jsonb` taken apart, for the functions that change or compare one.

use std::borrow::Cow;

use super::{Parser, decode, key_order, quote};
use crate::Result;

#[derive(Clone, Debug)]
pub enum Tree<'a> {
    /// The text of a string, a number, a boolean or null.
    Leaf(Cow<'a, str>),
    Array(Vec<Tree<'a>>),
    Object(Vec<(Cow<'a, str>, Tree<'a>)>),
}

impl<'a> Tree<'a> {
    /// Members keep their order, and leaves their spelling.
    pub fn parse(text: &'a str, max_nesting: usize) -> Result<Self> {
        let mut parser = Parser::new(text, max_nesting);
        let tree = Self::take(&mut parser)?;
        parser.whole(|_| Ok(())).map(|()| tree)
    }

    fn take(parser: &mut Parser<'a>) -> Result<Self> {
        let (mut elements, mut members) = (Vec::new(), Vec::new());
        match parser.peek() {
            Some(b'[') => parser
                .list(b'[', b']', |parser| Self::take(parser).map(|element| elements.push(element)))
                .map(|()| Self::Array(elements)),
            Some(b'{') => parser
                .list(b'{', b'}', |parser| {
                    members.push((decode(parser.key()?)?, Self::take(parser)?));
                    Ok(())
                })
                .map(|()| Self::Object(members)),
            _ => parser.raw_value().map(|text| Self::Leaf(text.into())),
        }
    }

    /// Where a key is, or belongs, among members that are in `jsonb`'s order.
    pub fn find(members: &[(Cow<'a, str>, Self)], key: &str) -> Result<usize, usize> {
        members.binary_search_by(|(own, _)| key_order(own, key))
    }

    /// With no spaces.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Leaf(text) => out.extend(text.bytes()),
            Self::Array(elements) => {
                out.push(b'[');
                for (index, element) in elements.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    element.write(out);
                }
                out.push(b']');
            }
            Self::Object(members) => {
                out.push(b'{');
                for (index, (key, value)) in members.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    quote(key.as_bytes(), out);
                    out.push(b':');
                    value.write(out);
                }
                out.push(b'}');
            }
        }
    }
}
