import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongConsumer;

/**
 * Runs the same work on any {@link Log}: {@code Load SYSTEM FSYNC ADDRESS…}, with an address for each replica. It takes a
 * command from each line of its input, so that one warm JVM serves every round, and answers with a line of numbers.
 */
public final class Load {
    private static final long SECOND = 1_000_000_000;
    private static final ExecutorService THREADS = Executors.newCachedThreadPool();

    private final Log log;

    private Load(Log log) {
        this.log = log;
    }

    public static void main(String[] arguments) {
        try {
            boolean fsync = Boolean.parseBoolean(arguments[1]);
            List<String> nodes = List.of(arguments).subList(2, arguments.length);
            Load load = new Load(switch (arguments[0]) {
                case "Millrace" -> new MillraceLog(nodes, fsync);
                case "Kafka" -> new KafkaLog(nodes, fsync);
                case "NATS" -> new NatsLog(nodes);
                case "Redis" -> new RedisLog(nodes, fsync);
                default -> throw new IllegalArgumentException("no such system: " + arguments[0]);
            });
            BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = commands.readLine()) != null; ) {
                System.out.println(load.run(line.split(" ")));
            }
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
        // The clients have threads of their own.
        System.exit(0);
    }

    private String run(String[] words) throws Exception {
        long[] numbers = Arrays.stream(words).skip(1).mapToLong(Long::parseLong).toArray();
        return switch (words[0]) {
            case "recreate" -> {
                log.recreate();
                yield "";
            }
            case "count" -> Long.toString(log.count());
            case "produce" -> produce(numbers[0]);
            case "consume" -> consume(numbers[0]);
            case "live" -> live(numbers[0]);
            case "paced" -> paced(numbers[0], numbers[1]);
            default -> throw new IllegalArgumentException("no such command: " + words[0]);
        };
    }

    /** Flat out. Gives the rows and the seconds. */
    private String produce(long seconds) throws Exception {
        List<Log.Producer> producers = open();
        long start = System.nanoTime();
        return flood(producers, seconds) + " " + since(start);
    }

    /** From the first row. Gives the seconds. */
    private String consume(long rows) throws Exception {
        long start = System.nanoTime();
        try (Log.Consumer consumer = log.consumer()) {
            drain(consumer, CompletableFuture.completedFuture(rows), id -> {});
            return Double.toString(since(start));
        }
    }

    /** Produces flat out while a group follows. Gives the rows, and the seconds until the group has the last. */
    private String live(long seconds) throws Exception {
        try (Log.Consumer consumer = joined()) {
            List<Log.Producer> producers = open();
            long start = System.nanoTime();
            Future<Long> rows = THREADS.submit(() -> flood(producers, seconds));
            drain(consumer, rows, id -> {});
            return rows.get() + " " + since(start);
        }
    }

    /** Gives the median and p99 in milliseconds, from when a row was due to be sent until the group has it. */
    private String paced(long seconds, long rowsPerSecond) throws Exception {
        long[] delays = new long[Math.toIntExact(seconds * rowsPerSecond)];
        try (Log.Consumer consumer = joined()) {
            List<Log.Producer> producers = open();
            AtomicLong next = new AtomicLong();
            long start = System.nanoTime();
            Work work = producer -> {
                while (next.get() < delays.length) {
                    long due = Math.min(delays.length, (System.nanoTime() - start) * rowsPerSecond / SECOND);
                    for (long id = next.getAndAccumulate(due, Math::max); id < due; id++) {
                        producer.send(Rows.make(id));
                    }
                    producer.pause();
                    LockSupport.parkNanos(SECOND / 1000);
                }
            };
            Future<Long> rows = THREADS.submit(() -> {
                each(producers, work);
                return next.get();
            });
            drain(consumer, rows, id -> delays[(int) id] = System.nanoTime() - start - id * SECOND / rowsPerSecond);
        }
        Arrays.sort(delays);
        return delays[delays.length / 2] / 1e6 + " " + delays[(int) (delays.length * 0.99)] / 1e6;
    }

    private interface Work {
        void run(Log.Producer producer) throws Exception;
    }

    private List<Log.Producer> open() throws Exception {
        List<Log.Producer> producers = new ArrayList<>();
        for (int index = 0; index < log.producers(); index++) {
            producers.add(log.producer(index));
        }
        return producers;
    }

    /** Gives each producer a thread, and flushes and closes it after its work. */
    private static void each(List<Log.Producer> producers, Work work) throws Exception {
        List<Future<?>> running = new ArrayList<>();
        for (Log.Producer producer : producers) {
            running.add(THREADS.submit(() -> {
                try (producer) {
                    work.run(producer);
                    producer.flush();
                }
                return null;
            }));
        }
        for (Future<?> thread : running) {
            thread.get();
        }
    }

    private static long flood(List<Log.Producer> producers, long seconds) throws Exception {
        final int run = 100;
        AtomicLong next = new AtomicLong();
        long end = System.nanoTime() + seconds * SECOND;
        each(producers, producer -> {
            while (System.nanoTime() < end) {
                long first = next.getAndAdd(run);
                for (long id = first; id < first + run; id++) {
                    producer.send(Rows.make(id));
                }
            }
        });
        return next.get();
    }

    /** A member of an empty topic, which has had the time to get its partitions. */
    private Log.Consumer joined() throws Exception {
        Log.Consumer consumer = log.consumer();
        for (long start = System.nanoTime(); since(start) < 1; ) {
            consumer.poll(id -> {
                throw new IllegalStateException("the topic is not empty");
            });
        }
        return consumer;
    }

    /** Polls until it has had each id below {@code rows} exactly once. */
    private static void drain(Log.Consumer consumer, Future<Long> rows, LongConsumer each) throws Exception {
        BitSet seen = new BitSet();
        long progress = System.nanoTime();
        while (!rows.isDone() || seen.cardinality() < rows.get()) {
            int before = seen.cardinality();
            consumer.poll(id -> {
                if (seen.get(Math.toIntExact(id))) {
                    throw new IllegalStateException("row " + id + " came twice");
                }
                seen.set((int) id);
                each.accept(id);
            });
            if (seen.cardinality() > before) {
                progress = System.nanoTime();
            } else if (since(progress) > 40) {
                throw new IllegalStateException("nothing came after " + before + " rows");
            }
        }
        if (seen.length() != rows.get()) {
            throw new IllegalStateException("row " + (seen.length() - 1) + " was never sent");
        }
    }

    private static double since(long start) {
        return (System.nanoTime() - start) / 1e9;
    }
}
