//! The log: one line on standard error for each event, as text or as JSON.
//!
//! A message is fixed, and what varies goes in fields. Both are escaped, so no name or error can start a line of its
//! own. An event with a `retrying` field tells of work that will be tried again, and its repeats are left out.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

const REPEAT_AFTER: Duration = Duration::from_secs(600);
const MOST_REMEMBERED: usize = 4096;
const MAX_FIELD_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(level: Level, format: Format) {
    // It tells of each retry, several times a second while a bucket is down.
    let of_object_store = if level == Level::INFO { Level::WARN } else { level };
    let levels = Targets::new().with_default(level).with_target("object_store", of_object_store);
    // So does Kafka's client, and a connector reports what comes of it.
    let levels = levels.with_target("krafka", Some(level).filter(|level| *level > Level::INFO));
    tracing_subscriber::registry().with(levels).with(Lines { format, said: Mutex::default() }).init();
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
        let (place, backtrace) = (panic.location().map(ToString::to_string), backtrace.map(|it| it.to_string()));
        tracing::error!(place, error = panic.payload_as_str(), backtrace, "a thread panicked");
    }));
}

struct Lines {
    format: Format,
    /// When each failure that is being retried was last logged.
    said: Mutex<HashMap<String, Instant>>,
}

impl Lines {
    /// The error's own words are not compared, since they may name a new file each time.
    fn is_repeat(&self, Fields { message, others }: &Fields) -> bool {
        if others.iter().all(|(name, _)| *name != "retrying") {
            return false;
        }
        let key = format!("{message}{:?}", Vec::from_iter(others.iter().filter(|(name, _)| *name != "error")));
        let mut said = self.said.lock();
        said.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        let is_repeat = said.contains_key(&key);
        if !is_repeat && said.len() < MOST_REMEMBERED {
            said.insert(key, Instant::now());
        }
        is_repeat
    }
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut fields, mut time) = (Fields::default(), String::new());
        event.record(&mut fields);
        if !self.is_repeat(&fields) && SystemTime.format_time(&mut Writer::new(&mut time)).is_ok() {
            // Nobody may be reading, and that is no reason to stop.
            let _ = std::io::stderr().write_all(fields.line(self.format, &time, *event.metadata().level()).as_bytes());
        }
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    others: Vec<(&'static str, Value)>,
}

impl Fields {
    fn line(&self, format: Format, time: &str, level: Level) -> String {
        let Self { message, others } = self;
        let line = match format {
            Format::Text => {
                let fields =
                    String::from_iter(others.iter().map(|(name, value)| [" ", name, "=", &value.to_string()].concat()));
                format!("{time} {level:>5} {message}{fields}")
            }
            Format::Json => {
                let (level, message) = (level.as_str().to_ascii_lowercase(), Value::from(message.as_str()));
                let fields = Value::from_iter(others.iter().cloned());
                format!(r#"{{"time":"{time}","level":"{level}","message":{message},"fields":{fields}}}"#)
            }
        };
        // JSON leaves some characters as they are that a terminal obeys, or that other programs end a line at.
        let mut escaped = String::with_capacity(line.len() + 1);
        for c in line.chars() {
            match c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') {
                true => _ = write!(escaped, "\\u{:04x}", u32::from(c)),
                false => escaped.push(c),
            }
        }
        escaped + "\n"
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, text: &str) {
        let text = &text[..text.floor_char_boundary(MAX_FIELD_BYTES)];
        match field.name() {
            "message" => self.message = text.into(),
            name => self.others.push((name, text.into())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.others.push((field.name(), value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.others.push((field.name(), value.into()));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.others.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.others.push((field.name(), value.into()));
    }
}
