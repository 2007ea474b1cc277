//! A session's settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_engine::txn::{Acks, Patience};
use millrace_engine::{FOREVER, Micros};
use millrace_types::time::Zone;
use millrace_types::{Error, Result, SqlState};

use super::Severity;
use super::known_settings::{
    KNOWN, Kind, Known, MAX_FETCH_BYTES, known, parse_millis, parse_names, show_millis, unrecognized,
};
use crate::catalog::{Catalog, Oid, PUBLIC, SUPERUSER};
use crate::database::Limits;
use crate::units::{parse_bytes, parse_threshold};

const MAX_SETTINGS_BYTES: usize = 1 << 20;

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
        defaults.insert("max_connections", limits.max_connections.to_string());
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
            (Some(known @ Known { kind: Kind::Fixed, .. }), None) => Some(known.accept(known.default)?),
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
