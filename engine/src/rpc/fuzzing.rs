//! What the fuzzer needs of the parsers of peers' messages.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Envelope, Op, Request, decode, encode, tcp};
use crate::log::{Entry, Named};
use crate::{LogId, Result, group, replica, table, txn};

/// How many whole frames the bytes start with.
pub async fn count_frames(mut bytes: &[u8]) -> usize {
    let mut count = 0;
    while tcp::read_frame(&mut bytes, Duration::MAX).await.is_ok() {
        count += 1;
    }
    count
}

fn round_trip<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let encoded = encode(&decode::<T>(bytes).ok()?);
    let again = decode::<T>(&encoded).expect("what was encoded decodes");
    assert_eq!(encode(&again), encoded);
    Some(again)
}

/// Decodes an answer as each kind that has parts of any length.
pub fn decode_answer(bytes: &[u8]) {
    let Some(Envelope { body: Ok(body), .. }) = round_trip::<Envelope<Result<Bytes>>>(bytes) else { return };
    round_trip::<Vec<Entry>>(&body);
    round_trip::<Vec<replica::Ack>>(&body);
    round_trip::<Vec<(LogId, Named)>>(&body);
    round_trip::<Vec<txn::OpenTransaction>>(&body);
    round_trip::<txn::Cut>(&body);
    round_trip::<table::Page>(&body);
    round_trip::<table::Locked>(&body);
    round_trip::<group::Report>(&body);
    round_trip::<group::Grants>(&body);
    round_trip::<Vec<group::Owner>>(&body);
}

/// A request with its entries' checksums put right. None for a Raft message, which another library parses.
pub fn repair_request(bytes: &[u8]) -> Option<Bytes> {
    let mut request = round_trip::<Envelope<Request>>(bytes)?;
    let repair = |entry: &mut Entry| *entry = Entry::new(entry.header, entry.body.to_vec());
    match &mut request.body {
        Request::Raft(_) => return None,
        Request::Replicate(_, parts) => parts.iter_mut().flat_map(|part| &mut part.entries).for_each(repair),
        Request::Lead(_, _, op) => {
            if let Some(Op::Append(append)) = Arc::get_mut(op) {
                repair(&mut append.entry);
            }
        }
        _ => {}
    }
    Some(encode(&request))
}
