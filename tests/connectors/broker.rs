//! A real Kafka broker on loopback, its Java tools, and a client to fill and read its topics.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use krafka::admin::NewTopic;
use krafka::consumer::AutoOffsetReset;
use krafka::{ConsumerRecord, Kafka, Record};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::PASSWORD;
use crate::cluster::lasting_address;

const PATIENCE: Duration = Duration::from_secs(180);
/// Kills the broker once its input ends, as it does however the tests end. Only a line of input saves its files.
const KEEPER: &str = r#""$@" >>log 2>&1 & read -r keep; kill -9 $!; wait $!; [ -n "$keep" ] || rm -r "$PWD""#;

pub struct Broker {
    directory: PathBuf,
    pub plain: SocketAddr,
    /// It asks for a certificate.
    pub tls: SocketAddr,
    /// Under TLS, it asks for alice's password.
    pub sasl: SocketAddr,
    keeper: Option<Child>,
}

fn java(class: &str) -> Vec<String> {
    let jars = std::env::var("CONNECTORS_TEST_KAFKA").expect("tests/connectors/run installs Kafka");
    let flags = "java -Xmx384m -Dfile.encoding=UTF-8 -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Dlog4j2.disableJmx=true \
                 -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp";
    flags.split(' ').map(str::to_owned).chain([format!("{jars}/*"), class.to_owned()]).collect()
}

/// Runs one of Kafka's own programs, and gives what it prints.
pub fn tool(class: &str, arguments: &str, input: &str) -> String {
    let words = java(class);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args(arguments.split_whitespace());
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    process.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = process.wait_with_output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{class}: {out}{errors}");
    out
}

impl Broker {
    /// For the tests that leave it running, each with topics of its own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Broker> = LazyLock::new(Broker::new);
        &SHARED
    }

    pub fn new() -> Self {
        let [plain, tls, sasl, controller] = [(); 4].map(|()| lasting_address());
        let mut broker = Self { directory: TempDir::new().unwrap().keep(), plain, tls, sasl, keeper: None };
        broker.issue_certificates();
        let [data, own, ca, settings] = ["data", "own.pem", "ca.pem", "settings"].map(|name| broker.file(name));
        let scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
        let lines = format!(
            "process.roles=broker,controller
             node.id=1
             log.dirs={data}
             controller.quorum.voters=1@{controller}
             controller.listener.names=CONTROLLER
             inter.broker.listener.name=OPEN
             listeners=OPEN://{plain},TLS://{tls},SASL://{sasl},CONTROLLER://{controller}
             listener.security.protocol.map=OPEN:PLAINTEXT,TLS:SSL,SASL:SASL_SSL,CONTROLLER:PLAINTEXT
             ssl.keystore.type=PEM
             ssl.keystore.location={own}
             ssl.truststore.type=PEM
             ssl.truststore.location={ca}
             listener.name.tls.ssl.client.auth=required
             sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
             listener.name.sasl.scram-sha-256.sasl.jaas.config={scram}
             listener.name.sasl.scram-sha-512.sasl.jaas.config={scram}
             listener.name.sasl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
                 required user_alice=\"{PASSWORD}\";
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
             allow.everyone.if.no.acl.found=true
             super.users=User:ANONYMOUS
             auto.create.topics.enable=false
             offsets.topic.num.partitions=1
             offsets.topic.replication.factor=1
             transaction.state.log.num.partitions=1
             transaction.state.log.replication.factor=1
             transaction.state.log.min.isr=1
             group.initial.rebalance.delay.ms=0
             log.cleaner.dedupe.buffer.size=4194304"
        );
        std::fs::write(&settings, lines).unwrap();
        let users = [256, 512].map(|bits| format!("--add-scram SCRAM-SHA-{bits}=[name=alice,password={PASSWORD}]"));
        tool(
            "kafka.tools.StorageTool",
            &format!("format -t bWlsbHJhY2UtdGVzdHMtMQ -c {settings} {}", users.join(" ")),
            "",
        );
        broker.start();
        broker
    }

    /// `own.pem` serves the broker and its clients alike, and `stranger.pem` is an authority that signed nothing.
    fn issue_certificates(&self) {
        let authority = |name| {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.distinguished_name.push(DnType::CommonName, name);
            let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
            std::fs::write(self.file(&format!("{name}.pem")), issuer.pem()).unwrap();
            issuer
        };
        let ([ca, _], key) = (["ca", "stranger"].map(authority), KeyPair::generate().unwrap());
        let own = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
        std::fs::write(self.file("own.pem"), key.serialize_pem() + &own.pem()).unwrap();
    }

    pub fn file(&self, name: &str) -> String {
        self.directory.join(name).display().to_string()
    }

    pub fn start(&mut self) {
        let mut command = Command::new("sh");
        command.args(["-c", KEEPER, "keeper"]).args(java("kafka.Kafka")).arg("settings").current_dir(&self.directory);
        self.keeper = Some(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let deadline = Instant::now() + PATIENCE;
        while [self.plain, self.tls, self.sasl].iter().any(|address| TcpStream::connect(address).is_err()) {
            let log = std::fs::read_to_string(self.file("log")).unwrap_or_default();
            assert!(Instant::now() < deadline && !log.contains("Exiting Kafka"), "Kafka did not start: {log}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn kill(&mut self) {
        let mut keeper = self.keeper.take().unwrap();
        keeper.stdin.take().unwrap().write_all(b"keep\n").unwrap();
        keeper.wait().unwrap();
    }

    pub async fn client(&self) -> Kafka {
        Kafka::builder(self.plain.to_string()).connect().await.unwrap()
    }

    /// Makes a topic, and gives the options that name it.
    pub async fn topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> String {
        let (kafka, topic) = (self.client().await, NewTopic::new(name, partitions, 1).unwrap());
        let topic = settings.iter().fold(topic, |topic, (name, value)| topic.with_config(*name, *value));
        kafka.admin().create_topics([topic], Default::default()).await.unwrap().remove(name).unwrap().unwrap();
        let (consumer, deadline) = (kafka.consumer_without_group().metrics_push(false), Instant::now() + PATIENCE);
        let consumer = consumer.build().await.unwrap();
        while !consumer.offsets_for_times_for_topic(name, -1).await.is_ok_and(|it| it.values().all(Result::is_ok)) {
            assert!(Instant::now() < deadline, "topic {name} has no leaders");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        format!("brokers = '{}', topic = '{name}'", self.plain)
    }

    pub async fn produce(&self, records: impl IntoIterator<Item = Record>) {
        let producer = self.client().await.producer().metrics_push(false).batch_size(256 << 10).build().await.unwrap();
        let mut handles = Vec::new();
        for record in records {
            handles.push(producer.enqueue(record).await.unwrap());
        }
        futures::future::try_join_all(handles).await.unwrap();
    }

    /// All that a topic holds now, by partition and offset.
    pub async fn records(&self, topic: &str) -> Vec<ConsumerRecord> {
        let consumer = self.client().await.consumer_without_group().metrics_push(false).max_poll_records(20_000);
        let consumer = consumer.auto_offset_reset(AutoOffsetReset::Earliest).build().await.unwrap();
        let ends = consumer.offsets_for_times_for_topic(topic, -1).await.unwrap();
        consumer.assign(topic, ends.keys().copied().collect()).await.unwrap();
        let (mut records, deadline) = (Vec::new(), Instant::now() + PATIENCE);
        for (partition, end) in ends {
            while consumer.position(topic, partition).await < Some(*end.as_ref().unwrap()) {
                assert!(Instant::now() < deadline, "topic {topic} cannot be read");
                records.extend(consumer.poll(Duration::from_millis(200)).await.unwrap());
            }
        }
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        match self.keeper.take() {
            Some(mut keeper) => drop(keeper.wait()),
            None => drop(std::fs::remove_dir_all(&self.directory)),
        }
    }
}
