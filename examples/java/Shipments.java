// Produces, replays and consumes with pgjdbc: java -cp postgresql.jar examples/java/Shipments.java [URL]

import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.List;

public class Shipments {
    public static void main(String[] args) throws SQLException {
        var url = args.length > 0 ? args[0] : "jdbc:postgresql://127.0.0.1:5492/millrace?user=millrace";
        try (var db = DriverManager.getConnection(url);
                var sql = db.createStatement();
                var produce = db.prepareStatement("INSERT INTO shipments VALUES (?) RETURNING _offset, city");
                var replay = db.prepareStatement("SELECT _offset, city FROM shipments AT OFFSET ?")) {
            sql.execute("DROP TOPIC IF EXISTS shipments CASCADE");
            sql.execute("CREATE TOPIC shipments (city text)");
            sql.execute("CREATE CONSUMER GROUP tracking ON shipments");

            for (var city : List.of("Oslo", "Lima", "Pune")) {
                produce.setString(1, city);
                print("produced", produce.executeQuery());
            }

            replay.setLong(1, 1);
            print("replayed", replay.executeQuery());

            sql.execute("DECLARE c CURSOR WITH HOLD FOR SELECT _offset, city FROM shipments AT GROUP tracking");
            // A service would go on after an empty batch.
            while (print("consumed", sql.executeQuery("FETCH 2 FROM c")) > 0) {
                sql.execute("ACK c");
            }
        }
    }

    static int print(String verb, ResultSet rows) throws SQLException {
        int count = 0;
        for (; rows.next(); count++) {
            System.out.println(verb + " " + rows.getLong("_offset") + " " + rows.getString("city"));
        }
        return count;
    }
}
