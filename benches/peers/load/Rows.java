import java.nio.ByteBuffer;
import java.util.SplittableRandom;

/** A row is a 64-bit id and 1,000 random bytes, cut from a pool far larger than any compressor's window. */
final class Rows {
    static final int PAYLOAD_BYTES = 1000;
    private static final byte[] POOL = new byte[32 << 20];

    static {
        new SplittableRandom(1).nextBytes(POOL);
    }

    private Rows() {}

    static byte[] make(long id) {
        int at = (int) (id * 1009 % (POOL.length - PAYLOAD_BYTES));
        return ByteBuffer.allocate(Long.BYTES + PAYLOAD_BYTES).putLong(id).put(POOL, at, PAYLOAD_BYTES).array();
    }

    static long id(byte[] row) {
        return whole(ByteBuffer.wrap(row).getLong(), row.length - Long.BYTES);
    }

    static long whole(long id, int payloadBytes) {
        if (payloadBytes != PAYLOAD_BYTES) {
            throw new IllegalStateException("row " + id + " has " + payloadBytes + " bytes");
        }
        return id;
    }
}
