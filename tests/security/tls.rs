//! TLS on the Postgres port.

use rustix::process::Signal;

use super::*;
use crate::cli::refusal;
use crate::wire::{query, startup};

const HELLO: &str = "user\0millrace\0";

#[test]
fn a_session_moves_much_data_and_is_cancelled_and_is_missed_when_it_goes() {
    let ca = Authority::new("ca");
    let node = ca.node(&[]);
    let (mut wire, mut plain) = (ca.wire(&node, None), node.wire());
    assert_eq!(wire.exchange(&startup(HELLO)), "RKZ");
    let cancel = message("", &[&80_877_102u32.to_be_bytes(), &wire.bodies('K')[0][..]].concat());

    let rows = format!("{}\n", "x".repeat(9_999)).repeat(800).into_bytes();
    wire.values("CREATE TOPIC t (a text); CREATE TABLE k (id int PRIMARY KEY)");
    assert_eq!(wire.copy_in("COPY t FROM STDIN", &rows), "CZ");
    assert!(wire.copy_out("COPY t TO STDOUT") == rows);

    let follow = query("COPY (SELECT * FROM t AT LATEST FOLLOW) TO STDOUT");
    wire.send(&follow);
    wire.until('H');
    assert_eq!(ca.wire(&node, None).exchange(&cancel), "");
    assert_eq!(wire.until('Z'), "E(57014)Z");

    // Its lock is freed only if the server sees it go while the statement waits.
    wire.values("BEGIN; INSERT INTO k VALUES (1)");
    wire.send(&follow);
    wire.until('H');
    drop(wire);
    assert_eq!(plain.sql("SET statement_timeout = '30s'; INSERT INTO k VALUES (1)"), "CCZ");
}

#[test]
fn nothing_passes_for_encrypted_that_was_not() {
    let ca = Authority::new("ca");
    let node = ca.node(&["--require-tls"]);
    assert_eq!(Wire::open(&node.address).exchange(&startup(HELLO)), "E(28000)");
    assert_eq!(Wire::open(&node.address).exchange(&[ssl_request(), startup(HELLO)].concat()), "E(08P01)");
    assert_eq!(ca.wire(&node, None).exchange(&ssl_request()), "E(08P01)");
    assert_eq!(ca.wire(&node, None).exchange(&startup(HELLO)), "RKZ");
}

#[test]
fn a_certificate_logs_in_the_role_that_it_names() {
    let (ca, stranger) = (Authority::new("ca"), Authority::new("ca"));
    let node = ca.node(&["--password", PASSWORD, "--tls-ca", &ca.path]);
    let mut wire = ca.wire(&node, Some(&ca.issue_to_client("millrace")));
    assert_eq!(wire.exchange(&startup(HELLO)), "RKZ");
    wire.values("CREATE ROLE bi LOGIN; CREATE ROLE barred");

    let (bi, barred) = (ca.issue_to_client("bi"), ca.issue_to_client("barred"));
    let mut wire = ca.wire(&node, Some(&bi));
    assert_eq!(wire.exchange(&startup("user\0bi\0")), "RKZ");
    assert_eq!(wire.values("SELECT current_user"), "bi");
    assert_eq!(ca.wire(&node, Some(&barred)).exchange(&startup("user\0barred\0")), "E(28000)");
    for own in [Some(&bi), None] {
        let mut wire = ca.wire(&node, own);
        wire.send(&startup(HELLO));
        wire.until('R');
        assert_eq!(wire.bodies('R')[0], b"\0\0\0\x0aSCRAM-SHA-256-PLUS\0SCRAM-SHA-256\0\0");
    }

    let mut expired = subject("millrace", &[]);
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    for own in [stranger.issue_to_client("millrace"), ca.sign("expired", &expired)] {
        assert_eq!(answer(ca.encrypt_postgres(&node, Some(&own)), &startup(HELLO)), "");
    }
    until_logged(&node, "expired");
}

#[test]
fn a_certificate_can_be_required_even_of_loopback() {
    let ca = Authority::new("ca");
    let node = ca.node(&["--tls-ca", &ca.path, "--require-client-cert"]);
    assert_eq!(Wire::open(&node.address).exchange(&startup(HELLO)), "E(28000)");
    assert_eq!(ca.wire(&node, None).exchange(&startup(HELLO)), "E(28000)");
    assert_eq!(ca.wire(&node, Some(&ca.issue_to_client("millrace"))).exchange(&startup(HELLO)), "RKZ");
}

#[test]
fn sighup_takes_new_files_only_if_they_are_good() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let (own, next) = (old.issue("server", &["127.0.0.1"]), new.issue("server", &["127.0.0.1"]));
    let node = Node::new(&["--tls-cert", &own.cert, "--tls-key", &own.key]);
    std::fs::copy(next.cert, own.cert).unwrap();
    node.signal(Signal::HUP);
    until_logged(&node, "is not the key");
    let mut wire = old.wire(&node, None);
    assert_eq!(wire.exchange(&startup(HELLO)), "RKZ");

    std::fs::copy(next.key, own.key).unwrap();
    node.signal(Signal::HUP);
    until_logged(&node, "reloaded");
    assert_eq!(new.wire(&node, None).exchange(&startup(HELLO)), "RKZ");
    assert_eq!(wire.values("SELECT 1"), "1");
}

#[test]
fn bad_or_half_given_settings_get_one_line() {
    let (ca, node) = (Authority::new("ca"), Node::stopped(&[]));
    let (Issued { cert, key }, other) = (ca.issue("server", &[]), ca.issue("other", &[]));
    std::fs::write(node.scratch.path().join("config.toml"), "require_tls = true").unwrap();
    for (flags, expected) in [
        (format!("--tls-cert {cert}"), "--tls-cert needs --tls-key"),
        (format!("--tls-key {key}"), "--tls-key needs --tls-cert"),
        (format!("--tls-ca {cert}"), "--tls-ca needs --tls-cert"),
        ("--config config.toml".into(), "--require-tls needs --tls-cert"),
        ("--http-tls".into(), "--http-tls needs --tls-cert"),
        (format!("--tls-cert {cert} --tls-key {key} --require-client-cert"), "needs --tls-ca"),
        (format!("--tls-cert absent --tls-key {key}"), "--tls-cert absent: No such file"),
        (format!("--tls-cert {key} --tls-key {key}"), "expected certificates"),
        (format!("--tls-cert {cert} --tls-key {cert}"), "expected a private key"),
        (format!("--tls-cert {cert} --tls-key {}", other.key), "is not the key"),
    ] {
        let line = refusal(node.command().args(flags.split(' ')));
        assert!(line.contains(expected), "{flags}: {line}");
    }
    assert!(!node.data().exists());
}
