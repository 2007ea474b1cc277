//! What SET and SHOW know. A value that would change results in a way that Millrace cannot honour is refused.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_engine::txn::{Acks, Patience};
use millrace_engine::{FOREVER, Micros};
use millrace_types::time::Zone;
use millrace_types::{Error, Result, SqlState};

use super::Severity;
use crate::catalog::options::parse_bool;
use crate::catalog::{Catalog, Oid, PUBLIC, SUPERUSER, SUPERUSER_NAME};
use crate::database::Limits;
use crate::units::{parse_bytes, parse_threshold};

pub const SERVER_VERSION: &str = "15.0";
const MAX_FETCH_BYTES: u64 = 1 << 30;
const MAX_SETTINGS_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Kind {
    Fixed,
    Text,
    Names,
    Bool,
    Millis,
    Bytes,
    /// A size, or `off`.
    Threshold,
    /// One of these, and nothing else exists.
    Choice(&'static [&'static str]),
    /// Postgres has other values. Any of these means the default.
    Only(&'static [&'static str]),
    /// The same, for each item of a list.
    Each(&'static [&'static str]),
    Zone,
}

struct Known {
    name: &'static str,
    default: &'static str,
    kind: Kind,
    /// The client is told of each change.
    is_reported: bool,
}

const ISOLATIONS: Kind = Kind::Choice(&["read committed", "read uncommitted", "repeatable read", "serializable"]);
const ON: Kind = Kind::Only(&["on", "true", "1"]);
const C_LOCALE: Kind = Kind::Only(&["c", "posix", "c.utf-8", "c.utf8"]);

const fn quiet(name: &'static str, default: &'static str, kind: Kind) -> Known {
    Known { name, default, kind, is_reported: false }
}

const fn reported(name: &'static str, default: &'static str, kind: Kind) -> Known {
    Known { name, default, kind, is_reported: true }
}

const KNOWN: &[Known] = &[
    quiet("acks", "all", Kind::Choice(&["all", "leader", "1", "none", "0"])),
    reported("application_name", "", Kind::Text),
    quiet("array_nulls", "on", ON),
    quiet("backslash_quote", "safe_encoding", Kind::Only(&["safe_encoding", "on"])),
    quiet("bytea_output", "hex", Kind::Only(&["hex"])),
    quiet("check_function_bodies", "on", Kind::Bool),
    // SQL_ASCII, which psql asks for in the C locale, means that no conversion is wanted.
    reported("client_encoding", "UTF8", Kind::Only(&["utf8", "utf-8", "unicode", "'utf-8'", "sql_ascii"])),
    quiet(
        "client_min_messages",
        "notice",
        Kind::Choice(&["debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error"]),
    ),
    reported("DateStyle", "ISO, MDY", Kind::Each(&["iso", "mdy", "us", "noneuro", "noneuropean"])),
    quiet("default_table_access_method", "heap", Kind::Only(&["heap"])),
    quiet("default_tablespace", "", Kind::Only(&["", "pg_default"])),
    quiet("default_transaction_deferrable", "off", Kind::Bool),
    quiet("default_transaction_isolation", "read committed", ISOLATIONS),
    reported("default_transaction_read_only", "off", Kind::Bool),
    quiet("default_with_oids", "off", Kind::Only(&["off", "false", "0"])),
    quiet("enable_seqscan", "on", Kind::Bool),
    quiet("escape_string_warning", "off", Kind::Bool),
    quiet("extra_float_digits", "1", Kind::Choice(&["1", "2", "3"])),
    quiet("fetch_max_bytes", "8MB", Kind::Bytes),
    quiet("idle_in_transaction_session_timeout", "1min", Kind::Millis),
    quiet("idle_session_timeout", "0", Kind::Only(&["0"])),
    reported("in_hot_standby", "off", Kind::Fixed),
    reported("integer_datetimes", "on", Kind::Fixed),
    reported("IntervalStyle", "postgres", Kind::Only(&["postgres"])),
    reported("is_superuser", "on", Kind::Fixed),
    quiet("jit", "off", Kind::Bool),
    quiet("lc_collate", "C", Kind::Fixed),
    quiet("lc_ctype", "C.UTF-8", Kind::Fixed),
    quiet("lc_messages", "C", C_LOCALE),
    quiet("lc_monetary", "C", C_LOCALE),
    quiet("lc_numeric", "C", C_LOCALE),
    quiet("lc_time", "C", C_LOCALE),
    quiet("lock_timeout", "0", Kind::Millis),
    quiet("max_identifier_length", "63", Kind::Fixed),
    quiet("max_index_keys", "32", Kind::Fixed),
    quiet("max_prepared_transactions", "0", Kind::Fixed),
    quiet("password_encryption", "scram-sha-256", Kind::Only(&["scram-sha-256"])),
    quiet("role", "none", Kind::Text),
    quiet("row_security", "on", Kind::Bool),
    quiet("search_path", "\"$user\", public", Kind::Names),
    reported("server_encoding", "UTF8", Kind::Fixed),
    reported("server_version", SERVER_VERSION, Kind::Fixed),
    quiet("server_version_num", "150000", Kind::Fixed),
    reported("session_authorization", SUPERUSER_NAME, Kind::Text),
    quiet("spread_min_bytes", "256MB", Kind::Threshold),
    reported("standard_conforming_strings", "on", ON),
    quiet("statement_timeout", "0", Kind::Millis),
    quiet("synchronous_commit", "on", ON),
    quiet("synchronize_seqscans", "on", Kind::Bool),
    reported("TimeZone", "UTC", Kind::Zone),
    quiet("transaction_deferrable", "off", Kind::Bool),
    quiet("transaction_isolation", "read committed", ISOLATIONS),
    quiet("transaction_read_only", "off", Kind::Bool),
    quiet("transaction_timeout", "1h", Kind::Millis),
    quiet("unavailable_timeout", "15s", Kind::Millis),
    quiet("xmloption", "content", Kind::Choice(&["content", "document"])),
];

const TIME_UNITS: [(&str, f64); 6] =
    [("d", 86_400_000.0), ("h", 3_600_000.0), ("min", 60_000.0), ("s", 1000.0), ("ms", 1.0), ("us", 0.001)];

fn known(name: &str) -> Option<&'static Known> {
    KNOWN.iter().find(|known| known.name.eq_ignore_ascii_case(name))
}

fn unrecognized(name: &str) -> Error {
    SqlState::UNDEFINED_OBJECT.error(format!("unrecognized configuration parameter \"{name}\""))
}

pub fn parse_millis(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let size = if unit.is_empty() { 1.0 } else { TIME_UNITS.iter().find(|(name, _)| *name == unit.trim())?.1 };
    let millis = (number.trim().parse::<f64>().ok()? * size).round();
    (0.0..=f64::from(i32::MAX)).contains(&millis).then_some(millis as u64)
}

/// A list of names, each quoted or folded to lower case.
fn parse_names(list: &str) -> Option<Vec<String>> {
    let (mut names, mut rest) = (Vec::new(), list.trim());
    while !rest.is_empty() {
        let mut is_quoted = false;
        let is_end = |c: char| {
            is_quoted ^= c == '"';
            c == ',' && !is_quoted
        };
        let (name, after) = rest.split_once(is_end).map_or((rest, None), |(name, after)| (name.trim(), Some(after)));
        names.push(match name.strip_prefix('"') {
            Some(quoted) => quoted.strip_suffix('"')?.replace("\"\"", "\""),
            None if name.is_empty() || name.contains(char::is_whitespace) => return None,
            None => name.to_ascii_lowercase(),
        });
        rest = after.map_or(Some(""), |after| Some(after.trim()).filter(|after| !after.is_empty()))?;
    }
    Some(names)
}

fn show_millis(millis: u64) -> String {
    let unit = TIME_UNITS.iter().find(|(_, size)| millis > 0 && millis as f64 % size == 0.0);
    unit.map_or_else(|| "0".into(), |(name, size)| format!("{}{name}", millis as f64 / size))
}

impl Known {
    /// The value as SHOW will give it.
    fn accept(&self, value: &str) -> Result<String> {
        let (name, lower) = (self.name, value.to_ascii_lowercase());
        let accepted = match self.kind {
            Kind::Fixed => {
                return Err(SqlState::CANNOT_CHANGE_SETTING.error(format!("parameter \"{name}\" cannot be changed")));
            }
            Kind::Only(spellings) if spellings.contains(&lower.as_str()) => Some(self.default.to_owned()),
            Kind::Each(spellings) if lower.split(',').all(|item| spellings.contains(&item.trim())) => {
                Some(self.default.to_owned())
            }
            Kind::Only(_) | Kind::Each(_) => {
                return Err(Error::unsupported(
                    format!("{name} = '{value}'"),
                    format!("It can only be {}.", self.default),
                ));
            }
            Kind::Text => Some(value.to_owned()),
            Kind::Names => parse_names(value).map(|_| value.to_owned()),
            Kind::Bool => parse_bool(value).map(|is_on| if is_on { "on" } else { "off" }.to_owned()),
            Kind::Millis => parse_millis(value).map(show_millis),
            Kind::Bytes => {
                parse_bytes(value).filter(|bytes| (1..=MAX_FETCH_BYTES).contains(bytes)).map(|_| value.to_owned())
            }
            Kind::Threshold => parse_threshold(value).map(|_| value.to_owned()),
            Kind::Choice(choices) => choices.contains(&lower.as_str()).then_some(lower),
            Kind::Zone => Zone::from_setting(value).map(|zone| match zone {
                Zone::Named(zone) => zone.name().to_owned(),
                Zone::Fixed(_) => value.to_ascii_uppercase(),
            }),
        };
        accepted.ok_or_else(|| {
            let error =
                SqlState::INVALID_PARAMETER_VALUE.error(format!("invalid value for parameter \"{name}\": \"{value}\""));
            if let Kind::Choice(choices) = self.kind {
                error.with_hint(format!("Available values: {}.", choices.join(", ")))
            } else {
                error
            }
        })
    }
}

/// A row of `pg_settings`, where a number has no unit of its own.
pub struct Described {
    pub name: &'static str,
    pub value: String,
    pub default: String,
    pub unit: Option<&'static str>,
    pub ty: &'static str,
    pub choices: Option<&'static [&'static str]>,
    pub is_fixed: bool,
    pub was_set: bool,
}

/// A timeout for transactions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limit {
    pub length: Option<Duration>,
    pub was_set: bool,
}

/// The values that were set, and what every statement needs of them, parsed.
#[derive(Clone, Debug)]
pub struct Settings {
    given: BTreeMap<String, String>,
    /// Those that the node's flags choose.
    defaults: Arc<BTreeMap<&'static str, String>>,
    /// `session_user`.
    pub session_role: Oid,
    /// By SET ROLE.
    pub taken_role: Option<Oid>,
    pub zone: Zone,
    pub search_path: Arc<[String]>,
    pub acks: Acks,
    pub fetch_max_bytes: usize,
    pub spread_min_bytes: Option<u64>,
    /// `unavailable_timeout`.
    pub patience: Micros,
    /// `lock_timeout`, for rows.
    pub lock_patience: Patience,
    pub statement_timeout: Option<Duration>,
    pub idle_limit: Limit,
    pub transaction_limit: Limit,
    pub is_read_only: bool,
    /// The transaction's level is above Read Committed.
    pub has_one_snapshot: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let mut settings = Self {
            given: BTreeMap::new(),
            defaults: Arc::default(),
            session_role: SUPERUSER,
            taken_role: None,
            zone: Zone::UTC,
            search_path: Arc::new([PUBLIC.to_owned()]),
            acks: Acks::All,
            fetch_max_bytes: 0,
            spread_min_bytes: None,
            patience: FOREVER,
            lock_patience: Patience::Wait(FOREVER),
            statement_timeout: None,
            idle_limit: Limit::default(),
            transaction_limit: Limit::default(),
            is_read_only: false,
            has_one_snapshot: false,
        };
        settings.parse();
        settings
    }
}

impl Settings {
    pub fn of_node(limits: &Limits) -> Self {
        let timeouts = [
            ("idle_in_transaction_session_timeout", limits.idle_in_transaction_timeout),
            ("transaction_timeout", limits.transaction_timeout),
        ];
        let mut defaults =
            BTreeMap::from(timeouts.map(|(name, length)| (name, show_millis(length.as_millis() as u64))));
        defaults.insert("spread_min_bytes", limits.spread_min_bytes.clone());
        let mut settings = Self { defaults: Arc::new(defaults), ..Self::default() };
        settings.parse();
        settings
    }

    /// About what the values that were set take.
    pub fn bytes(&self) -> usize {
        self.given.iter().map(|(name, value)| name.len() + value.len() + 2 * size_of::<String>()).sum()
    }

    /// Names are in lower case. No value means the one in `initial`.
    pub fn set(&mut self, name: &str, value: Option<&str>, initial: &Self) -> Result<()> {
        let value = match (known(name), value) {
            (None, _) if name == "producer" => {
                return Err(Error::unsupported("producer as an option of the connection", "Run SET producer."));
            }
            (None, _) if !name.contains('.') => return Err(unrecognized(name)),
            (Some(known), Some(value)) => Some(known.accept(value)?),
            (None, Some(value)) => Some(value.to_owned()),
            (None, None) => Some(initial.given.get(name).cloned().unwrap_or_default()),
            (_, None) => initial.given.get(name).cloned(),
        };
        let added = value.as_ref().map_or(0, String::len).saturating_sub(self.given.get(name).map_or(0, String::len));
        if self.bytes() + added > MAX_SETTINGS_BYTES && (added > 0 || !self.given.contains_key(name)) {
            let message = format!("a session's settings are larger than {MAX_SETTINGS_BYTES} bytes");
            return Err(SqlState::LIMIT_EXCEEDED.error(message));
        }
        match value {
            Some(value) => self.given.insert(name.to_owned(), value),
            None => self.given.remove(name),
        };
        self.parse();
        Ok(())
    }

    /// The caller has checked that it may.
    pub fn act_as(&mut self, catalog: &Catalog, session_role: Oid, taken_role: Option<Oid>) {
        (self.session_role, self.taken_role) = (session_role, taken_role);
        let shown = [
            ("session_authorization", catalog.role_name(session_role)),
            ("role", taken_role.map_or("none".into(), |role| catalog.role_name(role))),
            ("is_superuser", if catalog.is_superuser(self.role()) { "on" } else { "off" }.into()),
        ];
        self.given.extend(shown.map(|(name, value)| (name.to_owned(), value)));
    }

    /// `current_user`.
    pub fn role(&self) -> Oid {
        self.taken_role.unwrap_or(self.session_role)
    }

    fn parse(&mut self) {
        self.search_path = parse_names(self.value("search_path")).unwrap_or_default().into();
        self.zone = Zone::from_setting(self.value("timezone")).unwrap_or(Zone::UTC);
        self.acks = match self.value("acks") {
            "leader" | "1" => Acks::Leader,
            "none" | "0" => Acks::None,
            _ => Acks::All,
        };
        self.fetch_max_bytes = parse_bytes(self.value("fetch_max_bytes")).unwrap_or(MAX_FETCH_BYTES) as usize;
        self.spread_min_bytes = parse_threshold(self.value("spread_min_bytes")).flatten();
        let micros = |name| self.duration(name).map_or(FOREVER, |timeout| timeout.as_micros() as Micros);
        (self.patience, self.lock_patience) = (micros("unavailable_timeout"), Patience::Wait(micros("lock_timeout")));
        self.statement_timeout = self.duration("statement_timeout");
        let limit = |name| Limit { length: self.duration(name), was_set: self.given.contains_key(name) };
        (self.idle_limit, self.transaction_limit) =
            (limit("idle_in_transaction_session_timeout"), limit("transaction_timeout"));
        self.is_read_only = self.value("transaction_read_only") == "on";
        self.has_one_snapshot = !self.value("transaction_isolation").starts_with("read ");
    }

    /// Copies the isolation level and access mode that a transaction has set for itself.
    pub fn keep_transaction_modes(&mut self, from: &Self) {
        let is_mode = |name: &str| name.starts_with("transaction_") && name != "transaction_timeout";
        self.given.extend(
            from.given.iter().filter(|(name, _)| is_mode(name)).map(|(name, value)| (name.clone(), value.clone())),
        );
        self.parse();
    }

    fn value(&self, name: &str) -> &str {
        let inherited = || self.given.get(&format!("default_{name}")).or_else(|| self.defaults.get(name));
        self.given
            .get(name)
            .or_else(inherited)
            .map_or_else(|| known(name).map_or("", |known| known.default), String::as_str)
    }

    /// The name as Postgres spells it, and the value.
    pub fn show(&self, name: &str) -> Result<(String, String)> {
        let spelled = known(name).map(|known| known.name).or(self.given.contains_key(name).then_some(name));
        Ok((spelled.ok_or_else(|| unrecognized(name))?.to_owned(), self.value(name).to_owned()))
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static str, &str, bool)> {
        KNOWN.iter().map(|known| (known.name, self.value(&known.name.to_ascii_lowercase()), known.is_reported))
    }

    pub fn describe(&self) -> impl Iterator<Item = Described> {
        KNOWN.iter().map(|&Known { name, default, kind, .. }| {
            let (unit, number): (_, fn(&str) -> Option<u64>) = match kind {
                Kind::Millis => (Some("ms"), parse_millis),
                Kind::Bytes => (Some("B"), parse_bytes),
                _ => (None, |text| text.parse().ok()),
            };
            let plain = |text: &str| number(text).filter(|_| unit.is_some()).map_or(text.into(), |it| it.to_string());
            let (ty, choices) = match kind {
                _ if number(default).is_some() => ("integer", None),
                Kind::Choice(choices) => ("enum", Some(choices)),
                _ => (if matches!(default, "on" | "off") { "bool" } else { "string" }, None),
            };
            let (key, is_fixed) = (name.to_ascii_lowercase(), matches!(kind, Kind::Fixed));
            let (value, was_set) = (plain(self.value(&key)), self.given.contains_key(&key));
            let default = self.defaults.get(name).map_or(default, String::as_str);
            Described { name, value, default: plain(default), unit, ty, choices, is_fixed, was_set }
        })
    }

    /// None for 0, which turns a timeout off.
    fn duration(&self, name: &str) -> Option<Duration> {
        parse_millis(self.value(name)).filter(|millis| *millis > 0).map(Duration::from_millis)
    }

    pub fn lock_timeout(&self) -> Duration {
        self.duration("lock_timeout").or_else(|| self.duration("unavailable_timeout")).unwrap_or(Duration::MAX)
    }

    pub fn wants(&self, severity: Severity) -> bool {
        match self.value("client_min_messages") {
            "error" => false,
            "warning" => severity >= Severity::Warning,
            _ => true,
        }
    }
}
