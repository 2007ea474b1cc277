//! SCRAM, the first password, and connections that do not log in.

use rustix::process::Signal;

use super::*;
use crate::cli::refusal;
use crate::cluster::lasting_address;
use crate::node::{millrace, text};
use crate::wire::startup;

fn sasl(mechanism: &str, first: &str) -> Vec<u8> {
    message("p", &[mechanism.as_bytes(), &[0], &(first.len() as u32).to_be_bytes(), first.as_bytes()].concat())
}

fn asked(node: &Node, user: &str) -> Wire {
    let mut wire = Wire::open(&node.address);
    wire.send(&startup(&format!("user\0{user}\0")));
    assert_eq!((wire.until('R'), &wire.bodies('R')[0][..]), ("R".into(), &b"\0\0\0\x0aSCRAM-SHA-256\0\0"[..]));
    wire
}

#[tokio::test]
async fn a_wrong_password_and_an_unknown_role_look_the_same() {
    let node = Node::new(&["--password", PASSWORD]);
    let client = log_in(&node.address, "millrace", PASSWORD).await.unwrap();
    text(&client, "CREATE ROLE bi LOGIN PASSWORD 'pässword'; CREATE ROLE bare LOGIN").await;
    assert_eq!(text(&log_in(&node.address, "bi", "pässword").await.unwrap(), "SELECT current_user").await, "bi");

    let salt = |user| {
        let mut wire = asked(&node, user);
        wire.send(&sasl("SCRAM-SHA-256", "n,,n=,r=abc"));
        assert_eq!(wire.until('R'), "R");
        String::from_utf8_lossy(&wire.bodies('R')[0]).split_once(",s=").unwrap().1.to_owned()
    };
    for user in ["millrace", "bare", "nobody", "line\nbreak"] {
        let expected = format!("28P01 password authentication failed for user \"{user}\"");
        assert_eq!(log_in(&node.address, user, "guess").await.err(), Some(expected));
        assert!(salt(user) == salt(user) && salt(user) != salt("bi") && salt(user).len() == salt("bi").len());
    }
    let log = node.log();
    let refusals = Vec::from_iter(log.lines().filter(|line| line.contains("refused a login")));
    assert!(refusals.len() == 4 && refusals[2].contains("nobody") && refusals[2].contains("127.0.0.1:"), "{log}");
    assert!(![PASSWORD, "guess", "\nbreak"].iter().any(|text| log.contains(text)), "{log}");
}

#[test]
fn nothing_but_a_small_sasl_message_is_taken_before_a_login() {
    let node = Node::new(&["--password", PASSWORD]);
    for (sent, expected) in [
        (crate::wire::query("CREATE TOPIC t (a int)"), "E(08P01)"),
        (b"p\0\0\x30\0".to_vec(), "E(54000)"),
        ([sasl("SCRAM-SHA-256", "n,,n=,r=abc"), b"p\0\0\x30\0".to_vec()].concat(), "RE(54000)"),
        (sasl("SCRAM-SHA-256-PLUS", "p=tls-server-end-point,,n=,r=abc"), "E(08P01)"),
        (sasl("SCRAM-SHA-256", ""), "E(08P01)"),
        (message("p", b"correct horse\0"), "E(08P01)"),
    ] {
        assert_eq!(asked(&node, "millrace").exchange(&sent), expected);
    }
    assert_eq!(Wire::open(&node.address).exchange(&startup("")), "E(28000)");
    assert_eq!(Wire::open(&node.address).exchange(b"POST / HTTP/1.1\r\n\r\n"), "E(54000)");
    assert!(!node.log().contains(PASSWORD));
}

#[tokio::test]
async fn connections_that_do_not_log_in_make_way_and_run_out_of_time() {
    let node = Node::new(&["--password", PASSWORD, "--max-connections", "1"]);
    let mut silent = Vec::from_iter((0..100).map(|_| asked(&node, "millrace")));
    let _client = log_in(&node.address, "millrace", PASSWORD).await.unwrap();
    silent[..36].iter_mut().for_each(|wire| assert_eq!(wire.until('Z'), "E(53300)"));
    assert!(log_in(&node.address, "millrace", PASSWORD).await.unwrap_err().contains("max_connections"));

    let node = Node::new(&["--authentication-timeout", "1"]);
    assert_eq!(Wire::open(&node.address).until('Z'), "E(57014)");
}

#[tokio::test]
async fn the_first_password_stays_and_is_never_shown() {
    let mut node = Node::stopped(&["--config", "config.toml"]);
    let config = node.scratch.path().join("config.toml");
    for password in [PASSWORD, PASSWORD, "another horse"] {
        assert!(!node.log().contains("another password"));
        std::fs::write(&config, format!("password = '{password}'")).unwrap();
        node.start();
        assert!(log_in(&node.address, "millrace", PASSWORD).await.is_ok());
        assert!(log_in(&node.address, "millrace", "another horse").await.is_err());
        node.stop(Signal::KILL);
    }
    assert!(node.log().contains("another password") && !node.log().contains("horse"));

    let help = node.command().arg("--help").env("MILLRACE_PASSWORD", PASSWORD).output().unwrap().stdout;
    assert!(String::from_utf8(help).is_ok_and(|help| help.contains("MILLRACE_PASSWORD") && !help.contains("horse")));
    assert!(refusal(millrace().current_dir(&node.scratch).env("MILLRACE_PASSWORD", "")).contains("password is empty"));
    for text in ["password = horse", "password = ['horse']", "password = 'horse"] {
        std::fs::write(&config, text).unwrap();
        assert!(!refusal(&mut node.command()).contains("horse"));
    }
}

#[test]
fn a_node_with_no_password_refuses_to_listen_beyond_loopback() {
    let node = Node::stopped(&["--log-level", "warn"]);
    for flag in ["--listen", "--http"] {
        let line = refusal(node.command().args([flag, "0.0.0.0:0"]));
        assert!(line.contains(flag) && line.contains("no password"), "{line}");
    }
}

#[test]
fn nobody_is_trusted_while_the_first_password_waits_for_the_cluster() {
    let controllers = format!("1={},2={}", lasting_address(), lasting_address());
    let node = Node::new(&["--password", PASSWORD, "--controllers", &controllers]);
    assert_eq!(Wire::open(&node.address).exchange(&startup("user\0millrace\0")), "E(57P03)");
    assert!(answer(dial(&node.http), b"GET / HTTP/1.0\r\n\r\n").starts_with("HTTP/1.0 503"));
    assert!(answer(dial(&node.http), b"GET /healthz HTTP/1.0\r\n\r\n").starts_with("HTTP/1.0 200"));
}
