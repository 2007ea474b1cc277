//! The options of `CREATE TOPIC … WITH` and `ALTER TOPIC … SET`.

use millrace_engine::Micros;
use millrace_engine::controller::{Cleanup, MAX_PARTITIONS, Metadata, Replication, TopicConfig};
use millrace_engine::log::Compression;
use millrace_types::{Error, Result, SqlState, parse_bool};

use super::{OnExpired, Schema};
use crate::dialect::TopicOption;
use crate::units::{parse_bytes, parse_duration};

const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = 4096..=1 << 40;

pub const COMPRESSIONS: [(&str, Compression); 3] =
    [("none", Compression::None), ("lz4", Compression::Lz4), ("zstd", Compression::Zstd)];

pub const CLEANUPS: [(&str, Cleanup); 2] = [("delete", Cleanup::Delete), ("compact", Cleanup::Compact)];

pub const POLICIES: [(&str, OnExpired); 3] =
    [("error", OnExpired::Error), ("earliest", OnExpired::Earliest), ("latest", OnExpired::Latest)];

/// One for each controller, up to three.
pub fn default_replicas(controllers: usize) -> u32 {
    controllers.min(3) as u32
}

pub fn defaults(metadata: &Metadata) -> TopicConfig {
    let controllers = metadata.cluster.as_ref().map_or(1, |cluster| cluster.controllers.len());
    TopicConfig { replication: Replication::of(default_replicas(controllers)), ..TopicConfig::default() }
}

/// For one of Millrace's own tables.
pub fn internal(metadata: &Metadata) -> TopicConfig {
    TopicConfig {
        cleanup: Cleanup::Compact,
        compression: Compression::Lz4,
        segment_bytes: 8 << 20,
        ..defaults(metadata)
    }
}

/// Checks the options that depend on each other, on the kind of topic, or on the cluster.
pub fn check(config: &TopicConfig, schema: &Schema, metadata: &Metadata) -> Result<()> {
    let (Replication { replicas, min_in_sync, .. }, nodes) = (config.replication, metadata.open_nodes());
    let (default, is_keyed, is_table) = (TopicConfig::default(), config.is_keyed(), schema.unique.is_some());
    let fault = match replicas {
        _ if replicas as usize > nodes => {
            let which = if nodes < metadata.nodes.len() { " that are not draining" } else { "" };
            format!("replicas is {replicas}, but the cluster's nodes{which} number {nodes}")
        }
        _ if min_in_sync > replicas => format!("min_in_sync is {min_in_sync}, but replicas is {replicas}"),
        _ if is_table && !is_keyed => "a table's cleanup can only be 'compact'".into(),
        _ if is_table && config.replication.unclean_election => "a table cannot have unclean_election".into(),
        _ if !is_table && config.ttl.is_some() => "ttl is for tables with a primary key: a topic has retention".into(),
        _ if config.ttl == Some(0) => "ttl must be longer than 0".into(),
        _ if is_keyed && schema.key.is_empty() => "cleanup = 'compact' needs a key".into(),
        _ if is_keyed && (config.retention.is_some() || config.retention_bytes.is_some()) => {
            "retention is not for compacted topics and tables, which keep each key's newest row: a table has ttl".into()
        }
        _ if is_keyed && config.local_retention != default.local_retention => {
            "local_retention is not for compacted topics and tables, which stay in the log".into()
        }
        _ if !is_keyed && config.tombstone_retention != default.tombstone_retention => {
            "tombstone_retention needs cleanup = 'compact'".into()
        }
        _ => return Ok(()),
    };
    Err(SqlState::INVALID_PARAMETER_VALUE.error(fault))
}

pub fn parsed<T>(
    name: &str,
    value: Option<&str>,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>> {
    let invalid =
        |value| SqlState::INVALID_PARAMETER_VALUE.error(format!("invalid value for option \"{name}\": \"{value}\""));
    value.map(|value| parse(value).ok_or_else(|| invalid(value).with_hint(format!("It takes {expected}.")))).transpose()
}

/// A bare number would be seconds to Postgres and milliseconds to Kafka, so it is refused.
pub fn time(name: &str, value: Option<&str>) -> Result<Option<Micros>> {
    let has_unit = |text: &str| text.trim().parse::<f64>().map_or(true, |number| number == 0.0);
    parsed(name, value, "a length of time with a unit, such as '7 days'", |text| {
        parse_duration(text).filter(|_| has_unit(text))
    })
}

pub fn unrecognized(name: &str) -> Error {
    SqlState::INVALID_PARAMETER_VALUE.error(format!("unrecognized parameter \"{name}\""))
}

pub fn check_distinct(given: &[TopicOption]) -> Result<()> {
    let repeats = |index: &usize| given[..*index].iter().any(|(earlier, _)| *earlier == given[*index].0);
    (0..given.len()).find(repeats).map_or(Ok(()), |index| {
        Err(SqlState::INVALID_PARAMETER_VALUE
            .error(format!("parameter \"{}\" specified more than once", given[index].0)))
    })
}

/// Sets an option, or with no value, resets it.
pub fn apply(
    config: &mut TopicConfig,
    schema: &mut Schema,
    default: &TopicConfig,
    name: &str,
    value: Option<&str>,
) -> Result<()> {
    let time = || time(name, value);
    let flag = || parsed(name, value, "true or false", parse_bool);
    let count = || parsed(name, value, "a number from 1", |text| text.parse::<u32>().ok().filter(|count| *count > 0));
    let replication = &mut config.replication;
    match name {
        "partitions" => {
            let count = |text: &str| text.parse().ok().filter(|count| (1..=MAX_PARTITIONS).contains(count));
            config.partitions = parsed(name, value, "a number from 1 to 16384", count)?.unwrap_or(default.partitions);
        }
        "key" => schema.key = value.map_or(Ok(Vec::new()), |list| key_slots(schema, list))?,
        "fsync" => config.fsync = flag()?.unwrap_or(default.fsync),
        "retention" => config.retention = time()?,
        "retention_bytes" => config.retention_bytes = parsed(name, value, "a size, such as '10GB'", parse_bytes)?,
        "segment_bytes" => {
            let size = |text: &str| parse_bytes(text).filter(|bytes| SEGMENT_BYTES.contains(bytes));
            config.segment_bytes =
                parsed(name, value, "a size from '4kB' to '1TB'", size)?.unwrap_or(default.segment_bytes);
        }
        "segment_age" => config.segment_age = time()?.unwrap_or(default.segment_age),
        "local_retention" => config.local_retention = time()?.unwrap_or(default.local_retention),
        "compression" => {
            let codec = |text: &str| {
                COMPRESSIONS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, codec)| *codec)
            };
            config.compression = parsed(name, value, "'none', 'lz4' or 'zstd'", codec)?.unwrap_or(default.compression);
        }
        "replicas" => {
            let replicas = count()?.unwrap_or(default.replication.replicas);
            if std::mem::replace(&mut replication.replicas, replicas) != replicas {
                replication.min_in_sync = Replication::of(replicas).min_in_sync;
            }
        }
        "min_in_sync" => {
            replication.min_in_sync = count()?.unwrap_or(Replication::of(replication.replicas).min_in_sync)
        }
        "replica_lag" => replication.replica_lag = time()?.unwrap_or(default.replication.replica_lag),
        "unclean_election" => replication.unclean_election = flag()?.unwrap_or(default.replication.unclean_election),
        "cleanup" => {
            let policy = |text: &str| CLEANUPS.iter().find(|(name, _)| *name == text).map(|(_, policy)| *policy);
            config.cleanup = parsed(name, value, "'delete' or 'compact'", policy)?.unwrap_or(match schema.unique {
                Some(_) => Cleanup::Compact,
                None => default.cleanup,
            });
        }
        "tombstone_retention" => config.tombstone_retention = time()?.unwrap_or(default.tombstone_retention),
        // How full Postgres packs its pages, and whether it tidies them.
        "fillfactor" => {
            let percent = |text: &str| text.parse::<u8>().ok().filter(|percent| (10..=100).contains(percent));
            parsed(name, value, "a number from 10 to 100", percent)?;
        }
        "autovacuum_enabled" => _ = flag()?,
        "ttl" => config.ttl = time()?,
        _ => return Err(unrecognized(name)),
    }
    Ok(())
}

/// A name in the list is matched as written, then in lower case. It may be quoted.
pub fn key_slots(schema: &Schema, list: &str) -> Result<Vec<usize>> {
    let mut slots = Vec::new();
    for name in list.split(',').map(|name| name.trim().trim_matches('"')) {
        let found =
            schema.find(name).or_else(|| schema.find(&name.to_ascii_lowercase())).and_then(|column| column.slot());
        let slot = found.ok_or_else(|| {
            SqlState::UNDEFINED_COLUMN.error(format!("column \"{name}\" named in key does not exist"))
        })?;
        if slots.contains(&slot) {
            return Err(SqlState::DUPLICATE_COLUMN.error(format!("column \"{name}\" appears twice in key")));
        }
        slots.push(slot);
    }
    Ok(slots)
}
