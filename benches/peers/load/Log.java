import java.io.IOException;
import java.util.function.LongConsumer;

/** One system's topic of eight partitions, through its usual Java client. Rows have no key. */
interface Log {
    int PARTITIONS = 8;
    /** How often a group commits its position, where one commit covers many rows. */
    int COMMIT_MILLIS = 1000;

    /** Replaces the topic with an empty one. */
    void recreate() throws Exception;

    long count() throws Exception;

    /** How many producers write at once. */
    int producers();

    Producer producer(int index) throws Exception;

    /** The only member of a new group, which starts at the first row. */
    Consumer consumer() throws Exception;

    interface Producer extends AutoCloseable {
        void send(byte[] row) throws Exception;

        /** No more rows are due for now, so those that are held back must go. */
        default void pause() throws Exception {
            flush();
        }

        /** Returns once every row has been acknowledged by every replica. */
        void flush() throws Exception;

        @Override
        void close() throws IOException;
    }

    interface Consumer extends AutoCloseable {
        /** Gives the id of each row that it gets. It may get none. */
        void poll(LongConsumer ids) throws Exception;

        @Override
        void close() throws IOException;
    }
}
