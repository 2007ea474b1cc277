//! The console's calls, and their guards. `clients/test_console.py` tests its pages.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::monitoring::until;
use crate::node::Node;
use crate::wire::Wire;

const OWN_PAGE: &str = "Host: localhost\r\nOrigin: http://localhost\r\nX-Millrace-Console: 1\r\n";
const FOLLOW: &str = "INSERT INTO t VALUES (1); SELECT * FROM t AT LATEST FOLLOW";

/// A request whose answer has not been read.
struct Call(TcpStream);

impl Call {
    fn send(node: &Node, line: &str, headers: &str, body: &str) -> Self {
        let mut stream = TcpStream::connect(&node.http).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let request = format!("{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).unwrap();
        Self(stream)
    }

    fn text(mut self) -> String {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        text
    }

    fn json(self) -> Value {
        serde_json::from_str(self.text().split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    /// The status, and the SQLSTATE of a refusal.
    fn verdict(self) -> String {
        let text = self.text();
        let code = text.split("\"code\":\"").nth(1).map_or("", |rest| &rest[..5]);
        format!("{} {code}", &text[9..12]).trim().into()
    }
}

struct Tab<'a> {
    node: &'a Node,
    headers: String,
}

fn try_login(node: &Node, headers: &str, user: &str, password: Option<&str>) -> Call {
    Call::send(node, "POST /api/login", headers, &json!({ "user": user, "password": password }).to_string())
}

impl<'a> Tab<'a> {
    fn log_in(node: &'a Node, user: &str, password: Option<&str>) -> Self {
        let login = try_login(node, OWN_PAGE, user, password).json();
        Self { node, headers: format!("{OWN_PAGE}Authorization: Bearer {}\r\n", login["token"].as_str().unwrap()) }
    }

    fn call(&self, name: &str, body: Value) -> Call {
        Call::send(self.node, &format!("POST /api/{name}"), &self.headers, &body.to_string())
    }

    fn start(&self, sql: &str) -> Call {
        self.call("sql", json!({ "sql": sql, "id": 7 }))
    }
}

/// Each result's tag and fate, then the error.
fn story(call: Call) -> String {
    let transcript = call.json();
    let results = transcript["results"].as_array().unwrap().iter();
    let words = results.flat_map(|result| [&result["tag"], &result["fate"]]).chain([&transcript["error"]["code"]]);
    words.filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
}

fn wait_for_sessions(wire: &mut Wire, count: usize) {
    let sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'millrace console'";
    until(|| wire.values(sql) == count.to_string());
}

#[test]
fn only_the_consoles_own_page_is_answered() {
    let node = Node::new(&[]);
    for path in ["/", "/console/main.js"] {
        let text = Call::send(&node, &format!("GET {path}"), "", "").text();
        assert!(
            ["200 OK", "default-src 'none'", "frame-ancestors 'none'", "nosniff"].iter().all(|it| text.contains(it))
        );
    }
    let tab = Tab::log_in(&node, "millrace", None);
    for (from, to) in [
        ("X-Millrace-Console", "X-Other"),
        ("http://localhost", "http://localhost:81"),
        ("http://localhost", "null"),
        ("Origin: http://localhost", "Sec-Fetch-Site: same-site"),
        ("localhost", "localhost.rebound.test"),
        ("Origin: http://localhost", "X-Forwarded-For: 192.0.2.1"),
    ] {
        assert_eq!(try_login(&node, &OWN_PAGE.replace(from, to), "millrace", None).verdict(), "403 42501", "{to}");
        let other = Tab { node: &node, headers: tab.headers.replace(from, to) };
        assert_eq!(other.start("SELECT 1").verdict(), "403 42501", "{to}");
    }
    let through_proxy = |headers: &str| headers.replace("localhost", "db.test").replace("http:", "https:");
    assert_eq!(try_login(&node, &through_proxy(OWN_PAGE), "millrace", None).verdict(), "401 28P01");
    assert_eq!(Tab { node: &node, headers: through_proxy(&tab.headers) }.start("SELECT 1").verdict(), "401 28000");
    for method in ["GET", "OPTIONS"] {
        let text = Call::send(&node, &format!("{method} /api/sql"), &tab.headers, "").text();
        assert!(text.contains("405") && !text.contains("access-control"), "{text}");
    }
    assert_eq!(try_login(&node, OWN_PAGE, &"x".repeat(10 << 10), None).verdict(), "413 54000");
    assert_eq!(tab.start(&" ".repeat(1 << 20)).verdict(), "413 54000");
    assert_eq!(tab.start("SELECT '\0'").verdict(), "400 22021");
    assert_eq!(tab.call("sql", json!({ "sql": "", "most_rows": 50_001 })).verdict(), "400 22023");
    assert_eq!(tab.call("sql", json!({ "text": "" })).verdict(), "400 08P01");
}

#[test]
fn a_login_ends_with_its_password_its_role_or_a_logout() {
    let node = Node::new(&[]);
    let (mut superuser, trusted) = (node.wire(), Tab::log_in(&node, "millrace", None));
    superuser.values("CREATE TOPIC t (n int); CREATE ROLE bi LOGIN PASSWORD 'first secret'");
    superuser.values("CREATE ROLE team PASSWORD 'first secret'; ALTER ROLE millrace PASSWORD 'other secret'");
    assert!(trusted.start("SELECT 1").verdict().starts_with("401"));
    for (user, password) in [("millrace", None), ("bi", Some("wrong secret")), ("nobody", Some("wrong secret"))] {
        assert_eq!(try_login(&node, OWN_PAGE, user, password).verdict(), "401 28P01", "{user}");
    }
    assert_eq!(try_login(&node, OWN_PAGE, "team", Some("first secret")).verdict(), "401 28000");

    let [left, kept] = [(); 2].map(|()| Tab::log_in(&node, "bi", Some("first secret")));
    assert_eq!(left.call("logout", json!({})).verdict(), "200");
    assert_eq!(left.start("SELECT 1").verdict(), "401 28000");
    assert_eq!(story(kept.start("TABLE t")), "42501");
    superuser.values("ALTER ROLE bi PASSWORD 'second secret'");
    assert!(kept.start("SELECT 1").verdict().starts_with("401"));
    let last = Tab::log_in(&node, "bi", Some("second secret"));
    superuser.values("DROP ROLE bi");
    assert!(last.start("SELECT 1").verdict().starts_with("401"));
    assert!(!node.log().contains(" secret"));
}

#[test]
fn the_transcript_says_what_became_of_each_write() {
    let node = Node::new(&[]);
    let tab = Tab::log_in(&node, "millrace", None);
    for (sql, expected) in [
        ("CREATE TABLE t (n int)", "CREATE TABLE"),
        ("INSERT INTO t VALUES (1); COPY t FROM STDIN", "INSERT 0 1, rolled_back, 0A000"),
        ("BEGIN; INSERT INTO t VALUES (2); COMMIT; BEGIN", "BEGIN, INSERT 0 1, COMMIT, BEGIN, rolled_back"),
        ("INSERT INTO t VALUES (3); BEGIN", "INSERT 0 1, rolled_back, BEGIN, rolled_back"),
        ("SELECT generate_series(1, 5000); INSERT INTO t VALUES (4)", "SELECT 5000, INSERT 0 1"),
        ("INSERT INTO t SELECT 0 FROM generate_series(1, 5000) RETURNING n", "INSERT 0 5000"),
    ] {
        assert_eq!(story(tab.start(sql)), expected);
    }
    assert_eq!(node.wire().values("SELECT sum(n) || ' ' || count(*) FROM t"), "6 5002");
    let read_only = json!({ "sql": "INSERT INTO public.t VALUES ($1)", "params": ["1"], "is_read_only": true });
    assert_eq!(story(tab.call("sql", read_only)), "25006");

    let endless = &tab.start("SELECT * FROM t AT EARLIEST FOLLOW").json()["results"][0];
    assert_eq!((endless["rows"].as_array().unwrap().len(), &endless["is_stopped"]), (1000, &json!(true)));
    let large = &tab.start("SELECT 1; SELECT repeat('é', 40000) FROM generate_series(1, 70)").json()["results"][1];
    assert_eq!((&large["rows"][0][0]["bytes"], &large["rows_left_out"]), (&json!(80000), &json!(6)));
}

#[test]
fn a_run_is_a_session_like_any_other() {
    let mut node = Node::new(&["--max-connections", "3"]);
    let mut wire = node.wire();
    wire.values("CREATE TOPIC t (n int)");
    let (tab, other) = (Tab::log_in(&node, "millrace", None), Tab::log_in(&node, "millrace", None));
    let running = |wire: &mut Wire| {
        let call = tab.start(FOLLOW);
        wait_for_sessions(wire, 1);
        call
    };

    let (call, second) = (running(&mut wire), other.start(FOLLOW));
    wait_for_sessions(&mut wire, 2);
    assert_eq!(tab.start("SELECT 1").verdict(), "503 53300");
    drop(second);
    wait_for_sessions(&mut wire, 1);
    assert_eq!(Tab::log_in(&node, "millrace", None).call("cancel", json!({ "id": 7 })).json()["was_running"], false);
    assert_eq!(tab.call("cancel", json!({ "id": 7 })).json()["was_running"], true);
    assert!(story(call).ends_with("57014"));

    let call = running(&mut wire);
    wire.values("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid()");
    assert!(story(call).ends_with("57P01"));

    let call = running(&mut wire);
    assert_eq!(tab.call("logout", json!({})).verdict(), "200");
    assert!(story(call).ends_with("57P01"));

    let _call = other.start(FOLLOW);
    wait_for_sessions(&mut wire, 1);
    assert!(node.stop(Signal::TERM).success());
    node.start();
    assert_eq!(node.wire().values("SELECT count(*) FROM t"), "0");
}
