import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.LongConsumer;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Kafka's own client: an idempotent producer with {@code acks=all}, and a subscribed consumer. */
final class KafkaLog implements Log {
    private final List<String> nodes;
    private final boolean fsync;
    private final Admin admin;
    private int names;
    private String topic;

    KafkaLog(List<String> nodes, boolean fsync) {
        this.nodes = nodes;
        this.fsync = fsync;
        admin = Admin.create(settings());
    }

    private Map<String, Object> settings() {
        // A socket buffer of -1 is sized by the kernel.
        return new HashMap<>(
                Map.of("bootstrap.servers", String.join(",", nodes), "send.buffer.bytes", -1, "receive.buffer.bytes", -1));
    }

    @Override
    public void recreate() throws Exception {
        if (topic != null) {
            admin.deleteTopics(List.of(topic)).all().get();
        }
        topic = "events" + names++;
        Map<String, String> options = new HashMap<>(Map.of("min.insync.replicas", "" + (nodes.size() / 2 + 1)));
        if (fsync) {
            options.put("flush.messages", "1");
        }
        admin.createTopics(List.of(new NewTopic(topic, PARTITIONS, (short) nodes.size()).configs(options))).all().get();
        // The brokers hear of it after the controller has answered.
        Thread.sleep(1000);
    }

    @Override
    public long count() throws Exception {
        Map<TopicPartition, OffsetSpec> ends = new HashMap<>();
        for (int partition = 0; partition < PARTITIONS; partition++) {
            ends.put(new TopicPartition(topic, partition), OffsetSpec.latest());
        }
        return admin.listOffsets(ends).all().get().values().stream().mapToLong(end -> end.offset()).sum();
    }

    @Override
    public int producers() {
        return 1;
    }

    @Override
    public Producer producer(int index) {
        Map<String, Object> settings = settings();
        settings.putAll(Map.of("acks", "all", "linger.ms", 10, "buffer.memory", 64 << 20));
        settings.putAll(Map.of("batch.size", 256 << 10, "max.request.size", 8 << 20));
        var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        producer.partitionsFor(topic);
        AtomicReference<Exception> failed = new AtomicReference<>();
        return new Producer() {
            @Override
            public void send(byte[] row) {
                producer.send(new ProducerRecord<>(topic, row), (place, failure) -> {
                    if (failure != null) {
                        failed.set(failure);
                    }
                });
            }

            @Override
            public void pause() {
                // The client's own thread sends them, after `linger.ms`.
            }

            @Override
            public void flush() throws Exception {
                producer.flush();
                if (failed.get() != null) {
                    throw failed.get();
                }
            }

            @Override
            public void close() {
                producer.close();
            }
        };
    }

    @Override
    public Consumer consumer() {
        Map<String, Object> settings = settings();
        settings.putAll(Map.of("group.id", "readers" + names++, "auto.offset.reset", "earliest"));
        settings.putAll(Map.of("auto.commit.interval.ms", COMMIT_MILLIS, "max.poll.records", 8000));
        var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        consumer.subscribe(List.of(topic));
        return new Consumer() {
            @Override
            public void poll(LongConsumer ids) {
                consumer.poll(Duration.ofMillis(100)).forEach(record -> ids.accept(Rows.id(record.value())));
            }

            @Override
            public void close() {
                consumer.close();
            }
        };
    }
}
