//! What SET and SHOW know. A value that would change results in a way that Millrace cannot honour is refused.

use millrace_types::time::Zone;
use millrace_types::{Error, Result, SqlState, parse_bool};

use crate::catalog::SUPERUSER_NAME;
use crate::units::{parse_bytes, parse_threshold};

pub const SERVER_VERSION: &str = "15.0";
pub(super) const MAX_FETCH_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy)]
pub(super) enum Kind {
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

pub(super) struct Known {
    pub name: &'static str,
    pub default: &'static str,
    pub kind: Kind,
    /// The client is told of each change.
    pub is_reported: bool,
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

pub(super) const KNOWN: &[Known] = &[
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
    quiet("max_connections", "0", Kind::Fixed),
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

/// What a session can set in Postgres, mostly to tune a planner and a buffer pool that Millrace does not have.
const POSTGRES_ONLY: &str = "commit_delay commit_siblings constraint_exclusion cpu_index_tuple_cost cpu_operator_cost
    cpu_tuple_cost cursor_tuple_fraction deadlock_timeout default_statistics_target default_text_search_config
    default_toast_compression effective_cache_size effective_io_concurrency enable_async_append enable_bitmapscan
    enable_gathermerge enable_hashagg enable_hashjoin enable_incremental_sort enable_indexonlyscan enable_indexscan
    enable_material enable_memoize enable_mergejoin enable_nestloop enable_parallel_append enable_parallel_hash
    enable_partition_pruning enable_partitionwise_aggregate enable_partitionwise_join enable_sort enable_tidscan
    force_parallel_mode from_collapse_limit geqo hash_mem_multiplier jit_above_cost join_collapse_limit log_duration
    log_min_duration_statement log_min_messages log_statement maintenance_work_mem max_parallel_maintenance_workers
    max_parallel_workers max_parallel_workers_per_gather max_stack_depth min_parallel_index_scan_size
    min_parallel_table_scan_size parallel_leader_participation parallel_setup_cost parallel_tuple_cost plan_cache_mode
    quote_all_identifiers random_page_cost seq_page_cost session_replication_role tcp_keepalives_count
    tcp_keepalives_idle tcp_keepalives_interval tcp_user_timeout temp_buffers temp_file_limit temp_tablespaces
    timezone_abbreviations transform_null_equals work_mem xmlbinary";

const TIME_UNITS: [(&str, f64); 6] =
    [("d", 86_400_000.0), ("h", 3_600_000.0), ("min", 60_000.0), ("s", 1000.0), ("ms", 1.0), ("us", 0.001)];

pub(super) fn known(name: &str) -> Option<&'static Known> {
    KNOWN.iter().find(|known| known.name.eq_ignore_ascii_case(name))
}

pub(super) fn unrecognized(name: &str) -> Error {
    if POSTGRES_ONLY.split_whitespace().any(|other| other.eq_ignore_ascii_case(name)) {
        return Error::unsupported(format!("the setting {name}"), "SHOW ALL lists the settings that there are.");
    }
    SqlState::UNDEFINED_OBJECT.error(format!("unrecognized configuration parameter \"{name}\""))
}

pub fn parse_millis(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let size = if unit.is_empty() { 1.0 } else { TIME_UNITS.iter().find(|(name, _)| *name == unit.trim())?.1 };
    let millis = (number.trim().parse::<f64>().ok()? * size).round();
    (0.0..=f64::from(i32::MAX)).contains(&millis).then_some(millis as u64)
}

/// A list of names, each quoted or folded to lower case.
pub(super) fn parse_names(list: &str) -> Option<Vec<String>> {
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

pub(super) fn show_millis(millis: u64) -> String {
    let unit = TIME_UNITS.iter().find(|(_, size)| millis > 0 && millis as f64 % size == 0.0);
    unit.map_or_else(|| "0".into(), |(name, size)| format!("{}{name}", millis as f64 / size))
}

impl Known {
    /// The value as SHOW will give it.
    pub(super) fn accept(&self, value: &str) -> Result<String> {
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
            Kind::Choice(_) if name == "extra_float_digits" && matches!(value.parse(), Ok(-15..=0)) => {
                return Err(Error::unsupported(
                    format!("{name} = {value}"),
                    "Floats are shown in full: round them instead.",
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
