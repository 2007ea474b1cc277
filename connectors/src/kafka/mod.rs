//! Apache Kafka, as a [sink] and as a [source].
//!
//! Both reach it through a [cluster], and share the rules by which a row is a [record]'s key and value, and by which
//! `_headers` is its [headers].

mod cluster;
mod headers;
mod record;
mod sink;
mod source;

pub(crate) use sink::KafkaSink;
pub(crate) use source::KafkaSource;
