//! Where a Kafka topic is, what to show its brokers, and their errors as SQLSTATEs.

use std::path::Path;
use std::time::Duration;

use krafka::auth::{AuthConfig, TlsConfig};
use krafka::consumer::{Consumer, ConsumerBuilder};
use krafka::error::ErrorCode;
use krafka::{Kafka, KafkaBuilder, KrafkaError};
use millrace_tls::PemFile;
use millrace_types::{Error, Result, SqlState};

use crate::options::{Options, invalid};

pub const OPTIONS: &[&str] =
    &["brokers", "topic", "tls", "tls_ca", "tls_cert", "tls_key", "sasl_mechanism", "username", "password"];

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// For one step, with all of the client's own retries.
const STEP_TIMEOUT: Duration = Duration::from_secs(20);
/// How late a new partition may be seen.
const METADATA_AGE: Duration = Duration::from_secs(5);
const MAX_TOPIC_LENGTH: usize = 249;

pub struct Cluster {
    brokers: String,
    pub topic: String,
    security: AuthConfig,
}

fn is_address(text: &str) -> bool {
    let is_host = |host: &str| match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => is_name(host),
    };
    text.rsplit_once(':').is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0))
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn tls(options: &Options) -> Result<Option<TlsConfig>> {
    let file = |setting| options.get(setting).map(|path| PemFile { setting, path: Path::new(path) });
    let [authority, certificate, key] = ["tls_ca", "tls_cert", "tls_key"].map(file);
    match (options.flag("tls")?, authority.or(certificate).or(key)) {
        (None | Some(false), None) => return Ok(None),
        (Some(false), Some(file)) => return Err(invalid(format!("option \"{}\" needs tls", file.setting))),
        _ => {}
    }
    let (mut config, path) = (TlsConfig::new(), |file: PemFile<'_>| file.path.display().to_string());
    if let Some(authority) = authority {
        authority.authorities().map_err(invalid)?;
        config = config.with_ca_cert(path(authority));
    }
    match (certificate, key) {
        (Some(certificate), Some(key)) => {
            certificate.with_key(key).map_err(invalid)?;
            Ok(Some(config.with_client_cert(path(certificate), path(key))))
        }
        (None, None) => Ok(Some(config)),
        _ => Err(invalid("options \"tls_cert\" and \"tls_key\" go together")),
    }
}

fn sasl(options: &Options) -> Result<Option<AuthConfig>> {
    type Login = fn(String, String) -> AuthConfig;
    let mechanisms: [(&str, Login); 3] = [
        ("PLAIN", AuthConfig::sasl_plain),
        ("SCRAM-SHA-256", AuthConfig::sasl_scram_sha256),
        ("SCRAM-SHA-512", AuthConfig::sasl_scram_sha512),
    ];
    let Some(login) = options.choice("sasl_mechanism", &mechanisms)? else {
        let stray = ["username", "password"].into_iter().find(|name| options.get(name).is_some());
        return stray.map_or(Ok(None), |name| Err(invalid(format!("option \"{name}\" needs a sasl_mechanism"))));
    };
    Ok(Some(login(options.required("username")?.into(), options.required("password")?.into())))
}

impl Cluster {
    pub fn new(options: &Options) -> Result<Self> {
        let brokers = Vec::from_iter(options.required("brokers")?.split(',').map(str::trim));
        // It is not quoted, since it may be a URL with a password.
        if !brokers.iter().copied().all(is_address) {
            return Err(invalid("option \"brokers\" is not a list of host:port, between commas"));
        }
        let topic = options.required("topic")?;
        if !is_name(topic) || topic.len() > MAX_TOPIC_LENGTH || [".", ".."].contains(&topic) {
            return Err(invalid("option \"topic\" is not the name of a Kafka topic")
                .with_hint(format!("It has up to {MAX_TOPIC_LENGTH} ASCII letters, digits, '.', '_' and '-'.")));
        }
        let security = match (sasl(options)?, tls(options)?) {
            (Some(sasl), Some(tls)) => sasl.with_tls(tls),
            (Some(sasl), None) => sasl,
            (None, tls) => tls.map_or_else(AuthConfig::plaintext, AuthConfig::ssl),
        };
        Ok(Self { brokers: brokers.join(","), topic: topic.to_owned(), security })
    }

    pub fn client(&self) -> KafkaBuilder {
        Kafka::builder(&self.brokers)
            .client_id("millrace")
            .security(self.security.clone())
            .connect_timeout(CONNECT_TIMEOUT)
            .request_timeout(REQUEST_TIMEOUT)
            .metadata_max_age(METADATA_AGE)
    }

    /// How many the topic has. It also renews what every user of the consumer's client knows of their leaders.
    pub async fn partitions(&self, consumer: &Consumer) -> Result<u32> {
        let metadata = step(consumer.fetch_metadata(Some(&self.topic))).await?;
        let count = metadata.topics.first().map(|topic| topic.partition_count() as u32).filter(|count| *count > 0);
        count.ok_or_else(|| {
            let message = format!("Kafka has no topic \"{}\", or hides it from this user", self.topic);
            SqlState::UNDEFINED_OBJECT.error(message)
        })
    }
}

/// One that joins no group, and sends the brokers no metrics.
pub fn consumer(kafka: &Kafka) -> ConsumerBuilder {
    kafka.consumer_without_group().enable_auto_commit(false).metrics_push(false)
}

pub async fn step<T>(call: impl Future<Output = krafka::Result<T>>) -> Result<T> {
    let silent = |_| SqlState::CONNECTION_FAILURE.error("Kafka does not answer");
    tokio::time::timeout(STEP_TIMEOUT, call).await.map_err(silent)?.map_err(remote)
}

pub fn remote(error: KrafkaError) -> Error {
    let state = match &error {
        KrafkaError::Auth { .. } => SqlState::INVALID_AUTHORIZATION,
        KrafkaError::UnknownTopic { .. } => SqlState::UNDEFINED_OBJECT,
        KrafkaError::Protocol { .. } | KrafkaError::Compression { .. } => SqlState::PROTOCOL_VIOLATION,
        KrafkaError::Broker { code, .. } => match code {
            ErrorCode::SaslAuthenticationFailed => SqlState::INVALID_AUTHORIZATION,
            ErrorCode::TopicAuthorizationFailed | ErrorCode::ClusterAuthorizationFailed => {
                SqlState::INSUFFICIENT_PRIVILEGE
            }
            ErrorCode::UnknownTopicOrPartition => SqlState::UNDEFINED_OBJECT,
            ErrorCode::MessageTooLarge | ErrorCode::RecordListTooLarge => SqlState::LIMIT_EXCEEDED,
            ErrorCode::InvalidRecord | ErrorCode::InvalidTimestamp => SqlState::DATA_EXCEPTION,
            _ => SqlState::CONNECTION_FAILURE,
        },
        _ => SqlState::CONNECTION_FAILURE,
    };
    state.error(format!("Kafka: {error}"))
}
