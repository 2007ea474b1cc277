//! What a client sends, from its first byte, to the real endpoint over a database in memory. The replies must be whole
//! messages, and the connection must end once the client has gone. The SCRAM exchange is also called by itself, since
//! no input can know the endpoint's nonce, and so is the reading of a certificate's fields.
//!
//! Input: a [`Mode`], the size of the pieces in which it arrives, and the messages.

use std::sync::LazyLock;
use std::time::Duration;

use millrace::fuzzing::{Endpoint, Exchange};
use millrace_sql::{STACK_BYTES, Verifier};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};

use crate::input::{Input, SEPARATOR, separated};

/// For statements that wait, or never end.
const PATIENCE: Duration = Duration::from_millis(300);
const MAX_REPLY_BYTES: u64 = 1 << 20;
/// Opening a database costs as much as many connections do.
const CONNECTIONS_PER_DATABASE: usize = 1000;

const STARTUP: &[u8] = b"\0\x03\0\0user\0millrace\0\0";
const SETUP: &[u8] = b"QCREATE TOPIC t (a int, b text[]); CREATE ROLE reader LOGIN PASSWORD 'p'\0";

#[derive(Clone, Copy)]
enum Mode {
    /// The bytes as they are.
    Raw,
    /// Separated messages, which are given their lengths.
    Framed,
    /// A mechanism, the client's first message, and its last.
    Scram,
    /// A certificate, as DER.
    Certificate,
}

static TOKIO: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_stack_size(STACK_BYTES).enable_all().build().unwrap()
});

/// With how many connections it has had.
static ENDPOINT: Mutex<Option<(Endpoint, usize)>> = Mutex::new(None);

async fn open() -> Endpoint {
    // Only queries that spill use the real disk.
    let directory = std::env::temp_dir().join("millrace-fuzz");
    std::fs::create_dir_all(&directory).unwrap();
    let data = format!("--data={}", directory.display());
    let endpoint = Endpoint::open(&[&data, "--max-nesting=20", "--query-memory=64MB"]).await.unwrap();
    let replies = converse(&endpoint, &framed([STARTUP, SETUP]), 1 << 10, Some(100 * PATIENCE)).await;
    assert!(memchr::memmem::find(&replies, b"CREATE ROLE\0").is_some(), "{}", replies.escape_ascii());
    endpoint
}

/// Those that start with a 0 or a 4 are startup messages, which have no kind. A Terminate is added.
fn framed<'a>(messages: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let frame = |message: &[u8]| {
        let (kind, body) = message.split_at(usize::from(!matches!(message, [] | [0 | 4, ..])));
        [kind, &(body.len() as u32 + 4).to_be_bytes(), body].concat()
    };
    messages.into_iter().flat_map(frame).chain(frame(b"X")).collect()
}

/// With no `patience`, the client hangs up as soon as it has written.
async fn converse(endpoint: &Endpoint, data: &[u8], piece_bytes: usize, patience: Option<Duration>) -> Vec<u8> {
    let ((mut writer, requests), (responses, reader)) = (tokio::io::duplex(piece_bytes), tokio::io::duplex(64 << 10));
    let mut replies = Vec::new();
    let write = async move {
        drop(writer.write_all(data).await);
        patience.map(|_| writer)
    };
    let client = async {
        let mut reader = reader.take(MAX_REPLY_BYTES);
        let exchange = futures::future::join(write, reader.read_to_end(&mut replies));
        drop(tokio::time::timeout(patience.unwrap_or(PATIENCE), exchange).await);
    };
    tokio::join!(client, endpoint.serve(tokio::io::join(requests, responses)));
    replies
}

/// The last may be cut short by a client that has gone.
fn check_replies(replies: &[u8]) {
    let refusals_of_encryption = replies.iter().take_while(|byte| **byte == b'N').count();
    let mut rest = &replies[refusals_of_encryption..];
    while let Some((&[kind, a, b, c, d], after)) = rest.split_first_chunk() {
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        assert!(b"123CDEGHIKNRSTZcdnstv".contains(&kind) && length >= 4, "{}", rest.escape_ascii());
        let Some((body, after)) = after.split_at_checked(length - 4) else { return };
        // A NUL in a message would let the client's own text pass for further fields.
        if matches!(kind, b'E' | b'N') {
            let fields = body.strip_suffix(b"\0\0").expect("the fields end").split(|byte| *byte == 0);
            let kinds =
                Vec::from_iter(fields.map(|field| field.first().filter(|kind| b"SVCMDHPWstcdn".contains(kind))));
            assert!(!kinds.contains(&None), "{}", body.escape_ascii());
        }
        rest = after;
    }
}

fn scram(data: &[u8], is_encrypted: bool) {
    let verifier = Verifier { iterations: 4096, salt: vec![1; 16], stored_key: [2; 32], server_key: [3; 32] };
    let (mut messages, binding) = (separated(data), is_encrypted.then_some(&b"hash"[..]));
    let [mechanism, first, last] = [(); 3].map(|()| messages.next().unwrap_or_default());
    if let Ok((exchange, _)) = Exchange::begin(&verifier, binding, &String::from_utf8_lossy(mechanism), first, b"") {
        assert!(!matches!(exchange.finish(last), Ok(Some(_))), "no password has this key");
    }
}

pub fn run(data: &[u8]) {
    let mut input = Input(data);
    let (mode, piece_bytes) =
        (input.pick(&[Mode::Raw, Mode::Framed, Mode::Scram, Mode::Certificate]), input.pick(&[1 << 16, 7, 1]));
    let (data, patience) = match mode {
        Mode::Raw => (input.0.to_vec(), None),
        Mode::Framed => (framed(separated(input.0)), Some(PATIENCE)),
        Mode::Scram => return [false, true].into_iter().for_each(|is_encrypted| scram(input.0, is_encrypted)),
        Mode::Certificate => return drop((millrace_tls::common_name(input.0), millrace_tls::end_point_hash(input.0))),
    };
    let (mut current, _context) = (ENDPOINT.lock(), TOKIO.enter());
    current.take_if(|(_, connections)| *connections == CONNECTIONS_PER_DATABASE);
    let (endpoint, connections) = current.get_or_insert_with(|| (TOKIO.block_on(open()), 0));
    *connections += 1;
    check_replies(&TOKIO.block_on(converse(endpoint, &data, piece_bytes, patience)));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let proof = format!(",r=abc,p={}=", "A".repeat(43));
    let (plain, bound) = (format!("c=biws{proof}"), format!("c=cD10bHMtc2VydmVyLWVuZC1wb2ludCwsaGFzaA=={proof}"));
    let last = [b"p", plain.as_bytes()].concat();
    let as_reader = b"\0\x03\0\0user\0reader\0\0";
    let bind = b"Bp\0s\0\0\x02\0\x01\0\0\0\x02\0\0\0\x04\0\0\0\x07\0\0\0\x05{a,b}\0\x01\0\x01";
    let conversations: [&[&[u8]]; 12] = [
        &[b"\x04\xd2\x16\x30", b"\x04\xd2\x16\x2f", STARTUP, b"Q\0", b"QSHOW TimeZone\0"],
        &[b"\x04\xd2\x16\x2e\0\x0f\x42\x41\0\0\0\0"],
        &[b"\0\x03\0\x02user\0millrace\0database\0d\0_pq_.a\0b\0options\0-c search_path=a\\ b --statement-timeout=1s\0\0"],
        &[b"\0\x03\0\0user\0millrace\0TimeZone\0+02\0DateStyle\0ISO, MDY\0client_encoding\0UTF8\0replication\0no\0\0"],
        &[as_reader, b"pSCRAM-SHA-256\0\0\0\0\x0bn,,n=,r=abc", &last],
        &[as_reader, b"pSCRAM-SHA-256\0\xff\xff\xff\xff", b"pn,,n=,r=abc", &last],
        &[STARTUP, b"Ps\0SELECT $1, $2\0\0\x02\0\0\0\x17\0\0\x03\xf1", b"DSs\0", bind, b"DPp\0", b"Ep\0\0\0\0\0", b"S"],
        &[STARTUP, b"Ps\0INSERT INTO t VALUES ($1, $2)\0\0\0", bind, b"H", b"Ep\0\0\0\0\0", b"CPp\0", b"CSs\0", b"S"],
        &[STARTUP, b"QBEGIN\0", b"P\0TABLE t\0\0\0", b"B\0\0\0\0\0\0\0\0", b"E\0\0\0\0\x01", b"E\0\0\0\0\x01", b"S"],
        &[STARTUP, b"QCOPY t FROM STDIN\0", b"d1\t{a", b"H", b"S", b"d}\n", b"c", b"QCOPY t TO STDOUT\0"],
        &[STARTUP, b"P\0COPY t FROM STDIN\0\0\0", b"B\0\0\0\0\0\0\0\0", b"E\0\0\0\0\0", b"fno\0", b"d1", b"S"],
        &[STARTUP, b"F\0\0\0\x01\0\0\0\0\0\0", b"QCOMMIT\0"],
    ];
    let exchanges: [[&[u8]; 3]; 2] = [
        [b"SCRAM-SHA-256", b"n,,n=,r=abc,x=1", plain.as_bytes()],
        [b"SCRAM-SHA-256-PLUS", b"p=tls-server-end-point,,n=,r=abc", bound.as_bytes()],
    ];
    let seed = |mode: Mode, data: Vec<u8>| [vec![mode as u8, 0], data].concat();
    let raw = conversations.map(|messages| seed(Mode::Raw, framed(messages.iter().copied())));
    let separate = conversations.map(|messages| seed(Mode::Framed, messages.join(SEPARATOR)));
    let exchanges = exchanges.map(|messages| seed(Mode::Scram, messages.join(SEPARATOR)));
    let certificate = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap().cert;
    [&raw[..], &separate, &exchanges, &[seed(Mode::Certificate, certificate.der().to_vec())]].concat()
}
