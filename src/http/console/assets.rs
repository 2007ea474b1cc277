//! The console's files, which are part of the program.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

macro_rules! files {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("web/", $path)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "charts.js",
    "data.css",
    "dom.js",
    "format.js",
    "icon.svg",
    "main.js",
    "meter.js",
    "names.js",
    "pages/groups.js",
    "pages/login.js",
    "pages/nodes.js",
    "pages/rows.js",
    "pages/sinks.js",
    "pages/sql.js",
    "pages/topic.js",
    "pages/topics.js",
    "poll.js",
    "style.css",
    "tables.js",
    "tail.js",
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let file = |kind: &'static str, text: &'static str| get(move || async move { ([(CONTENT_TYPE, kind)], text) });
    let page = Router::new().route("/", file("text/html; charset=utf-8", include_str!("web/index.html")));
    FILES.iter().fold(page, |router, (path, text)| {
        let kind = match path.rsplit('.').next() {
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        router.route(&format!("/console/{path}"), file(kind, text))
    })
}
