import io.nats.client.Connection;
import io.nats.client.ConsumeOptions;
import io.nats.client.JetStream;
import io.nats.client.JetStreamManagement;
import io.nats.client.JetStreamOptions;
import io.nats.client.Message;
import io.nats.client.Nats;
import io.nats.client.api.AckPolicy;
import io.nats.client.api.ConsumerConfiguration;
import io.nats.client.api.StreamConfiguration;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.LongConsumer;

/** jnats: a JetStream stream for each partition, asynchronous publishes, and durable pull consumers. */
final class NatsLog implements Log {
    private static final int IN_FLIGHT = 1000;
    private static final JetStreamOptions PATIENT = JetStreamOptions.builder().requestTimeout(Duration.ofMinutes(1)).build();

    private final List<String> nodes;
    private final JetStreamManagement admin;
    private int groups;

    NatsLog(List<String> nodes) throws Exception {
        this.nodes = nodes;
        admin = connect(0).jetStreamManagement(PATIENT);
    }

    private Connection connect(int index) throws Exception {
        return Nats.connect("nats://" + nodes.get(index % nodes.size()));
    }

    private static void disconnect(Connection connection) throws IOException {
        try {
            connection.close();
        } catch (InterruptedException failure) {
            throw new IOException(failure);
        }
    }

    @Override
    public void recreate() throws Exception {
        for (String stream : admin.getStreamNames()) {
            admin.deleteStream(stream);
        }
        for (int partition = 0; partition < PARTITIONS; partition++) {
            String name = "events" + partition;
            admin.addStream(StreamConfiguration.builder().name(name).subjects(name).replicas(nodes.size()).build());
        }
    }

    @Override
    public long count() throws Exception {
        return admin.getStreams().stream().mapToLong(stream -> stream.getStreamState().getMsgCount()).sum();
    }

    @Override
    public int producers() {
        return 2;
    }

    @Override
    public Producer producer(int index) throws Exception {
        Connection connection = connect(index);
        JetStream streams = connection.jetStream(PATIENT);
        Queue<Future<?>> unanswered = new ArrayDeque<>();
        return new Producer() {
            private long sent;

            @Override
            public void send(byte[] row) throws Exception {
                unanswered.add(streams.publishAsync("events" + sent++ / 100 % PARTITIONS, row));
                if (unanswered.size() > IN_FLIGHT) {
                    unanswered.remove().get();
                }
            }

            @Override
            public void pause() {
                // The client's own thread sends them.
            }

            @Override
            public void flush() throws Exception {
                while (!unanswered.isEmpty()) {
                    unanswered.remove().get();
                }
            }

            @Override
            public void close() throws IOException {
                disconnect(connection);
            }
        };
    }

    @Override
    public Consumer consumer() throws Exception {
        Connection connection = connect(0);
        var group = ConsumerConfiguration.builder().durable("readers" + groups++).ackPolicy(AckPolicy.All)
                .ackWait(Duration.ofMinutes(10)).maxAckPending(20 * IN_FLIGHT).build();
        BlockingQueue<Message> arrived = new LinkedBlockingQueue<>();
        // A pull that gets no answer is repeated only once it has expired.
        ConsumeOptions pulls = ConsumeOptions.builder().batchSize(IN_FLIGHT).expiresIn(1000).build();
        for (int partition = 0; partition < PARTITIONS; partition++) {
            var stream = connection.getStreamContext("events" + partition, PATIENT);
            stream.createOrUpdateConsumer(group).consume(pulls, arrived::add);
        }
        return new Consumer() {
            @Override
            public void poll(LongConsumer ids) throws InterruptedException {
                Message first = arrived.poll(100, TimeUnit.MILLISECONDS);
                List<Message> messages = new ArrayList<>(first == null ? List.of() : List.of(first));
                arrived.drainTo(messages);
                for (Message message : messages) {
                    ids.accept(Rows.id(message.getData()));
                    if (message.metaData().streamSequence() % IN_FLIGHT == 0) {
                        message.ack();
                    }
                }
            }

            @Override
            public void close() throws IOException {
                disconnect(connection);
            }
        };
    }
}
