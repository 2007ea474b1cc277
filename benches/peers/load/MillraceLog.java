import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.List;
import java.util.function.LongConsumer;
import org.postgresql.PGConnection;
import org.postgresql.copy.CopyIn;
import org.postgresql.copy.CopyManager;

/** pgjdbc: binary COPY in, and a group's cursor out. */
final class MillraceLog implements Log {
    /** As many as fit in one of the log's batches, which commits by its append alone. */
    private static final int COPY_ROWS = 240;
    private static final byte[] SIGNATURE = "PGCOPY\n\377\r\n\0".getBytes(StandardCharsets.ISO_8859_1);

    private final List<String> nodes;
    private final boolean fsync;
    private final Connection admin;
    private int groups;

    MillraceLog(List<String> nodes, boolean fsync) throws SQLException {
        this.nodes = nodes;
        this.fsync = fsync;
        admin = connect(0);
    }

    /** Results come in binary from a statement's first run. */
    private Connection connect(int index) throws SQLException {
        String node = nodes.get(index % nodes.size());
        return DriverManager.getConnection("jdbc:postgresql://" + node + "/millrace?user=millrace&prepareThreshold=-1");
    }

    private static void execute(Connection connection, String sql) throws SQLException {
        try (Statement statement = connection.createStatement()) {
            statement.execute(sql);
        }
    }

    private static void disconnect(Connection connection) throws IOException {
        try {
            connection.close();
        } catch (SQLException failure) {
            throw new IOException(failure);
        }
    }

    @Override
    public void recreate() throws SQLException {
        execute(admin, "DROP TOPIC IF EXISTS events CASCADE");
        String options = "partitions = %d, replicas = %d, fsync = %b".formatted(PARTITIONS, nodes.size(), fsync);
        execute(admin, "CREATE TOPIC events (id bigint, payload bytea) WITH (" + options + ")");
    }

    @Override
    public long count() throws SQLException {
        try (Statement statement = admin.createStatement()) {
            ResultSet result = statement.executeQuery("SELECT count(*) FROM events");
            result.next();
            return result.getLong(1);
        }
    }

    @Override
    public int producers() {
        return fsync ? 12 : 6;
    }

    @Override
    public Producer producer(int index) throws SQLException {
        Connection connection = connect(index);
        CopyManager copies = connection.unwrap(PGConnection.class).getCopyAPI();
        ByteBuffer buffer = ByteBuffer.allocate((COPY_ROWS + 1) * 1024);
        return new Producer() {
            private int rows;

            @Override
            public void send(byte[] row) throws SQLException {
                if (rows == 0) {
                    buffer.clear().put(SIGNATURE).putLong(0);
                }
                buffer.putShort((short) 2).putInt(Long.BYTES).put(row, 0, Long.BYTES);
                buffer.putInt(Rows.PAYLOAD_BYTES).put(row, Long.BYTES, Rows.PAYLOAD_BYTES);
                if (++rows == COPY_ROWS) {
                    flush();
                }
            }

            @Override
            public void flush() throws SQLException {
                if (rows > 0) {
                    buffer.putShort((short) -1);
                    CopyIn copy = copies.copyIn("COPY events FROM STDIN (FORMAT binary)");
                    copy.writeToCopy(buffer.array(), 0, buffer.position());
                    copy.endCopy();
                    rows = 0;
                }
            }

            @Override
            public void close() throws IOException {
                disconnect(connection);
            }
        };
    }

    @Override
    public Consumer consumer() throws SQLException {
        String group = "readers" + groups++;
        Connection connection = connect(0);
        execute(connection, "CREATE CONSUMER GROUP " + group + " ON events");
        String query = "SELECT id, payload FROM events AT GROUP " + group + " WAIT '100ms'";
        execute(connection, "DECLARE c CURSOR WITH HOLD FOR " + query);
        PreparedStatement fetch = connection.prepareStatement("FETCH 8000 FROM c");
        return new Consumer() {
            private long committed = System.nanoTime();

            @Override
            public void poll(LongConsumer ids) throws SQLException {
                try (ResultSet rows = fetch.executeQuery()) {
                    while (rows.next()) {
                        ids.accept(Rows.whole(rows.getLong(1), rows.getBytes(2).length));
                    }
                }
                if (System.nanoTime() - committed > COMMIT_MILLIS * 1_000_000L) {
                    execute(connection, "ACK c ALL");
                    committed = System.nanoTime();
                }
            }

            @Override
            public void close() throws IOException {
                disconnect(connection);
            }
        };
    }
}
