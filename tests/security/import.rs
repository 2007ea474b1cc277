//! `millrace import` with passwords and TLS.

use super::*;
use crate::node::millrace;

/// The error, if there is one.
fn import(node: &Node, url: &str, password: &str) -> String {
    let file = node.scratch.path().join("rows.csv");
    std::fs::write(&file, "id,name\n1,a\n").unwrap();
    let mut command = millrace();
    command.arg("import").arg(file).args(["--topic", "t", "--url", url]).env("PGPASSWORD", password);
    let output = command.output().unwrap();
    let [report, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(report.contains("Imported 1 row") == error.is_empty() && !(report + &error).contains("horse"), "{error}");
    error
}

#[test]
fn each_sslmode_checks_what_it_should() {
    let (ca, other) = (Authority::new("ca"), Authority::new("other"));
    let node = ca.node(&["--password", PASSWORD, "--require-tls", "--tls-ca", &ca.path]);
    let (port, Issued { cert, key }) = (node.address.split_once(':').unwrap().1, ca.issue_to_client("millrace"));
    let (root, wrong_root) = (format!("sslrootcert={}", ca.path), format!("sslrootcert={}", other.path));
    for (host, parameters, password, expected) in [
        ("127.0.0.1", String::new(), PASSWORD, ""),
        ("127.0.0.1", String::new(), "wrong horse", "password authentication failed"),
        ("127.0.0.1", String::new(), "", "PGPASSWORD"),
        ("millrace:correct%20horse@127.0.0.1", "sslmode=require&channel_binding=require".into(), "wrong horse", ""),
        ("127.0.0.1", "sslmode=disable".into(), PASSWORD, "requires TLS"),
        ("127.0.0.1", format!("sslmode=require&{wrong_root}"), PASSWORD, "UnknownIssuer"),
        ("127.0.0.1", "sslmode=verify-ca".into(), PASSWORD, "needs sslrootcert"),
        ("127.0.0.1", format!("sslmode=verify-ca&{wrong_root}"), PASSWORD, "UnknownIssuer"),
        ("localhost", format!("sslmode=verify-ca&{root}"), PASSWORD, ""),
        ("localhost", format!("sslmode=verify-full&{root}"), PASSWORD, "not valid for name"),
        ("127.0.0.1", format!("sslmode=verify-full&{root}&sslcert={cert}&sslkey={key}"), "", ""),
        ("127.0.0.1", format!("sslcert={cert}"), "", "sslkey"),
        ("127.0.0.1", "sslmode=always".into(), "", "sslmode is one of"),
    ] {
        let error = import(&node, &format!("postgres://{host}:{port}/any?{parameters}"), password);
        assert!(error.contains(expected) && error.is_empty() == expected.is_empty(), "{parameters}: {error}");
    }
}

#[test]
fn a_server_with_no_tls_does_not_meet_require() {
    let node = Node::new(&[]);
    assert!(
        import(&node, &format!("postgres://{}?sslmode=require", node.address), "").contains("does not support TLS")
    );
}

#[test]
fn a_self_signed_certificate_is_its_own_root_while_it_is_in_date() {
    for (last_year, expected) in [(4000, ""), (2001, "expired")] {
        let (mut params, pair) = (subject("server", &["127.0.0.1"]), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let mut node = Node::stopped(&["--tls-cert", "own.pem", "--tls-key", "own.pem"]);
        let file = node.scratch.path().join("own.pem");
        std::fs::write(&file, params.self_signed(&pair).unwrap().pem() + &pair.serialize_pem()).unwrap();
        node.start();
        let url = format!("postgres://{}?sslmode=verify-full&sslrootcert={}", node.address, file.display());
        let error = import(&node, &url, "");
        assert!(error.contains(expected) && error.is_empty() == expected.is_empty(), "{error}");
    }
}
