import static redis.clients.jedis.util.SafeEncoder.encode;
import static redis.clients.jedis.util.SafeEncoder.encodeMany;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.function.LongConsumer;
import java.util.stream.IntStream;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;
import redis.clients.jedis.Protocol.Command;

/** Jedis: a stream for each partition, pipelined XADD that waits for the replicas, and XREADGROUP. */
final class RedisLog implements Log {
    private static final List<String> STREAMS = IntStream.range(0, PARTITIONS).mapToObj(index -> "events" + index).toList();
    private static final byte[] NEXT_ID = encode("*");
    private static final byte[] FIELD = encode("row");

    private final List<String> nodes;
    private final boolean fsync;
    private final Jedis admin;
    private int groups;

    /** The first node is the primary. */
    RedisLog(List<String> nodes, boolean fsync) {
        this.nodes = nodes;
        this.fsync = fsync;
        admin = connect();
    }

    private Jedis connect() {
        return new Jedis(HostAndPort.from(nodes.get(0)), DefaultJedisClientConfig.builder().timeoutMillis(60_000).build());
    }

    @Override
    public void recreate() {
        admin.flushAll();
    }

    @Override
    public long count() {
        return STREAMS.stream().mapToLong(admin::xlen).sum();
    }

    @Override
    public int producers() {
        return 2;
    }

    @Override
    public Producer producer(int index) {
        Jedis connection = connect();
        Pipeline pipeline = connection.pipelined();
        String replicas = Integer.toString(nodes.size() - 1);
        // A replica says what it has synced only once a second, so a pipeline must hold that much.
        int pipelineRows = fsync && nodes.size() > 1 ? 50_000 : 1000;
        return new Producer() {
            private int rows;
            private int sent;

            @Override
            public void send(byte[] row) {
                pipeline.sendCommand(Command.XADD, encode(STREAMS.get(sent++ / 1000 % PARTITIONS)), NEXT_ID, FIELD, row);
                if (++rows == pipelineRows) {
                    flush();
                }
            }

            @Override
            public void flush() {
                if (rows == 0) {
                    return;
                }
                if (fsync) {
                    pipeline.sendCommand(Command.WAITAOF, "1", replicas, "0");
                } else {
                    pipeline.sendCommand(Command.WAIT, replicas, "0");
                }
                for (Object answer : pipeline.syncAndReturnAll()) {
                    if (answer instanceof RuntimeException failure) {
                        throw failure;
                    }
                }
                rows = 0;
            }

            @Override
            public void close() {
                connection.close();
            }
        };
    }

    @Override
    public Consumer consumer() {
        Jedis connection = connect();
        String group = "readers" + groups++;
        STREAMS.forEach(stream -> connection.sendCommand(Command.XGROUP, "CREATE", stream, group, "0", "MKSTREAM"));
        // With NOACK the group's position moves as it reads, which is Redis's cheapest way to commit.
        List<String> words = new ArrayList<>(List.of("GROUP", group, "only", "COUNT", "1000", "BLOCK", "100", "NOACK", "STREAMS"));
        words.addAll(STREAMS);
        words.addAll(Collections.nCopies(PARTITIONS, ">"));
        byte[][] read = encodeMany(words.toArray(String[]::new));
        return new Consumer() {
            @Override
            public void poll(LongConsumer ids) {
                if (connection.sendCommand(Command.XREADGROUP, read) instanceof List<?> streams) {
                    for (Object stream : streams) {
                        for (Object entry : (List<?>) second(stream)) {
                            ids.accept(Rows.id((byte[]) second(second(entry))));
                        }
                    }
                }
            }

            @Override
            public void close() {
                connection.close();
            }
        };
    }

    /** A stream is its name and entries, an entry its id and fields, and the fields one name and its value. */
    private static Object second(Object pair) {
        return ((List<?>) pair).get(1);
    }
}
