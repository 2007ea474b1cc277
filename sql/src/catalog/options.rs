//! The options of `CREATE TOPIC … WITH` and `ALTER TOPIC … SET`.

use millrace_engine::controller::{Metadata, Replication, TopicConfig};
use millrace_engine::log::Compression;
use millrace_types::{Context, Error, Result, Scalar, SqlState, parse_text};

use super::Schema;
use crate::units::{parse_bytes, parse_duration};

const MAX_PARTITIONS: u32 = 16_384;
const SEGMENT_BYTES: std::ops::RangeInclusive<u64> = 4096..=1 << 40;

pub const COMPRESSIONS: [(&str, Compression); 3] =
    [("none", Compression::None), ("lz4", Compression::Lz4), ("zstd", Compression::Zstd)];

pub fn parse_bool(text: &str) -> Option<bool> {
    let mut byte = Vec::new();
    parse_text(Scalar::Bool.into(), text, &Context::default(), &mut byte).ok().map(|()| byte == [1])
}

pub fn defaults(metadata: &Metadata) -> TopicConfig {
    let controllers = metadata.cluster.as_ref().map_or(1, |cluster| cluster.controllers.len());
    TopicConfig { replication: Replication::of(controllers.min(3) as u32), ..TopicConfig::default() }
}

/// Checks the options that depend on each other, or on the cluster.
pub fn check(config: &TopicConfig, metadata: &Metadata) -> Result<()> {
    let (Replication { replicas, min_in_sync, .. }, nodes) = (config.replication, metadata.nodes.len());
    let fault = match replicas {
        _ if replicas as usize > nodes => format!("replicas is {replicas}, but the cluster's nodes number {nodes}"),
        _ if min_in_sync > replicas => format!("min_in_sync is {min_in_sync}, but replicas is {replicas}"),
        _ => return Ok(()),
    };
    Err(SqlState::INVALID_PARAMETER_VALUE.error(fault))
}

/// Sets an option, or with no value, resets it.
pub fn apply(
    config: &mut TopicConfig,
    schema: &mut Schema,
    default: &TopicConfig,
    name: &str,
    value: Option<&str>,
) -> Result<()> {
    fn parsed<T>(
        name: &str,
        value: Option<&str>,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let invalid = |value| {
            SqlState::INVALID_PARAMETER_VALUE.error(format!("invalid value for option \"{name}\": \"{value}\""))
        };
        value
            .map(|value| parse(value).ok_or_else(|| invalid(value).with_hint(format!("It takes {expected}."))))
            .transpose()
    }
    // A bare number would be seconds to Postgres and milliseconds to Kafka, so it is refused.
    let has_unit = |text: &str| text.trim().parse::<f64>().map_or(true, |number| number == 0.0);
    let time = || {
        parsed(name, value, "a length of time with a unit, such as '7 days'", |text| {
            parse_duration(text).filter(|_| has_unit(text))
        })
    };
    let flag = || parsed(name, value, "true or false", parse_bool);
    let count = || parsed(name, value, "a number from 1", |text| text.parse::<u32>().ok().filter(|count| *count > 0));
    let replication = &mut config.replication;
    let unless_compacted = |fits: bool| {
        let hint = "Rows are removed by retention only.";
        if fits { Ok(()) } else { Err(Error::unsupported(format!("{name} = {}", value.unwrap_or_default()), hint)) }
    };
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
            let policy = parsed(name, value, "'delete' or 'compact'", |text| {
                ["delete", "compact"].into_iter().find(|known| *known == text)
            })?;
            unless_compacted(policy != Some("compact"))?;
        }
        "tombstone_retention" | "ttl" => unless_compacted(time()?.is_none())?,
        _ => return Err(SqlState::INVALID_PARAMETER_VALUE.error(format!("unrecognized parameter \"{name}\""))),
    }
    Ok(())
}

/// A name in the list is matched as written, then in lower case. It may be quoted.
fn key_slots(schema: &Schema, list: &str) -> Result<Vec<usize>> {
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
