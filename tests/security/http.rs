//! The HTTP port's connections.

use super::*;

const HEALTH: &[u8] = b"GET /healthz HTTP/1.0\r\n\r\n";

#[test]
fn https_is_served_only_when_asked_for_and_waits_for_no_other_handshake() {
    let ca = Authority::new("ca");
    assert!(answer(dial(&ca.node(&[]).http), HEALTH).starts_with("HTTP/1.0 200"));

    let node = ca.node(&["--http-tls", "--http-timeout", "600"]);
    let _silent = dial(&node.http);
    assert!(answer(ca.encrypt(dial(&node.http), None), HEALTH).starts_with("HTTP/1.0 200"));
    assert!(!answer(dial(&node.http), HEALTH).contains("HTTP"));
}

#[test]
fn idle_and_slow_connections_are_closed() {
    let node = Node::new(&["--http-timeout", "1"]);
    let [silent, mut dripping] = [(); 2].map(|()| dial(&node.http));
    dripping.write_all(b"GET /healthz HTTP/1.1\r\nX: ").unwrap();
    let drip = |_| {
        std::thread::sleep(Duration::from_millis(100));
        dripping.write_all(b"x").is_err()
    };
    assert!((0..600).any(drip));
    assert_eq!(answer(silent, b""), "");
    assert!(answer(dial(&node.http), b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").starts_with("HTTP/1.1 200"));
}

#[test]
fn the_oldest_connection_makes_way_for_a_new_one() {
    let node = Node::new(&["--http-timeout", "600"]);
    let mut held = Vec::from_iter((0..512).map(|_| dial(&node.http)));
    assert!(answer(dial(&node.http), HEALTH).starts_with("HTTP/1.0 200"));
    assert_eq!(answer(held.remove(0), b""), "");
    assert!(answer(held.remove(0), HEALTH).starts_with("HTTP/1.0 200"));
}
