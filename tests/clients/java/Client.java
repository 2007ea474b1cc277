// Client URL SCENARIO prints what pgjdbc sees, for test_pgjdbc.py to check.

import com.zaxxer.hikari.HikariConfig;
import com.zaxxer.hikari.HikariDataSource;
import java.sql.*;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;

public class Client {
    public static void main(String[] args) throws Exception {
        try (var db = DriverManager.getConnection(args[0])) {
            switch (args[1]) {
                case "types" -> types(db);
                case "batches" -> batches(db);
                case "keys" -> keys(db);
                case "pages" -> pages(db);
                case "pool" -> pool(args[0]);
                case "results" -> results(db);
                case "server" -> server(db);
                default -> print(metadata(db.getMetaData(), args[1]));
            }
        }
    }

    // From its sixth run a statement is named, and its values go in binary.
    static void types(Connection db) throws SQLException {
        var columns = db.prepareStatement("SELECT * FROM samples").getMetaData();
        int count = columns.getColumnCount();
        var insert = db.prepareStatement("INSERT INTO echoes VALUES (?" + ", ?".repeat(count - 1) + ")");
        var selects = new ArrayList<PreparedStatement>();
        for (int column = 1; column <= count; column++) {
            selects.add(db.prepareStatement("SELECT " + columns.getColumnLabel(column) + " FROM samples WHERE id = ?"));
        }
        for (int run = 0; run < 10; run++) {
            for (int column = 1; column <= count; column++) {
                var select = selects.get(column - 1);
                select.setInt(1, run % 3 + 1);
                var rows = select.executeQuery();
                rows.next();
                insert.setObject(column, rows.getObject(1));
                System.out.println(run + " " + columns.getColumnLabel(column) + " " + show(rows.getObject(1)));
            }
            insert.executeUpdate();
        }
    }

    static void batches(Connection db) throws SQLException {
        db.createStatement().execute("CREATE TABLE t (id int PRIMARY KEY, note text)");
        db.setAutoCommit(false);
        var insert = db.prepareStatement("INSERT INTO t VALUES (?, ?)");
        // The second batch ends on a key of the first.
        for (int first : new int[] {300, 1}) {
            for (int id = first; id < first + 300; id++) {
                insert.setInt(1, id);
                insert.setString(2, "row " + id);
                insert.addBatch();
            }
            try {
                System.out.println(Arrays.toString(insert.executeBatch()));
                db.commit();
            } catch (BatchUpdateException error) {
                System.out.println(error.getSQLState());
                db.rollback();
            }
        }
        print(db.createStatement().executeQuery("SELECT count(*), min(id), max(note) FROM t"));
    }

    static void keys(Connection db) throws SQLException {
        var sql = "INSERT INTO customers (name) VALUES (?)";
        var all = db.prepareStatement(sql, Statement.RETURN_GENERATED_KEYS);
        for (var insert : List.of(all, db.prepareStatement(sql, new String[] {"id"}))) {
            for (var name : List.of("shop", "bank")) {
                insert.setString(1, name);
                insert.addBatch();
            }
            insert.executeBatch();
            print(insert.getGeneratedKeys());
        }
    }

    // A portal is read in pages while another statement of its transaction runs.
    static void pages(Connection db) throws SQLException {
        db.createStatement().execute("CREATE TABLE t (a int); INSERT INTO t SELECT generate_series(1, 1000)");
        db.setAutoCommit(false);
        var select = db.prepareStatement("SELECT a FROM t ORDER BY a");
        select.setFetchSize(64);
        for (var rows = select.executeQuery(); rows.next(); ) {
            System.out.println(rows.getInt(1));
            if (rows.getRow() % 300 == 0) {
                db.createStatement().execute("INSERT INTO t VALUES (2000)");
            }
        }
        db.commit();
    }

    static void pool(String url) throws Exception {
        var config = new HikariConfig();
        config.setJdbcUrl(url);
        config.setMaximumPoolSize(3);
        config.setAutoCommit(false);
        config.setTransactionIsolation("TRANSACTION_READ_COMMITTED");
        var threads = Executors.newFixedThreadPool(6);
        try (var pool = new HikariDataSource(config)) {
            var tasks = new ArrayList<Callable<Boolean>>();
            for (int task = 0; task < 60; task++) {
                int order = task;
                tasks.add(() -> {
                    try (var db = pool.getConnection()) {
                        var insert = db.prepareStatement("INSERT INTO \"Line Items\" (order_id) VALUES (?)");
                        insert.setInt(1, order);
                        insert.executeUpdate();
                        // The pool rolls the others back.
                        if (order % 2 == 0) {
                            db.commit();
                        }
                        return db.isValid(60);
                    }
                });
            }
            for (var result : threads.invokeAll(tasks)) {
                System.out.println(result.get());
            }
            try (var db = pool.getConnection()) {
                db.setReadOnly(true);
                print(db.createStatement().executeQuery("SELECT count(*), sum(order_id) FROM \"Line Items\""));
            }
        } finally {
            threads.shutdown();
        }
    }

    static void results(Connection db) throws SQLException {
        var select = db.prepareStatement("SELECT *, total * 2 FROM orders, customers WHERE status = ? AND total > ?");
        var found = select.getMetaData();
        for (int at = 1; at <= found.getColumnCount(); at++) {
            System.out.println(List.of(found.getColumnLabel(at), found.getColumnTypeName(at), found.getPrecision(at),
                    found.getScale(at), found.getTableName(at), found.isNullable(at), found.isAutoIncrement(at)));
        }
        var parameters = select.getParameterMetaData();
        System.out.println(parameters.getParameterTypeName(1) + " " + parameters.getParameterTypeName(2));
    }

    static void server(Connection db) throws SQLException {
        var found = db.getMetaData();
        System.out.println(List.of(found.getDatabaseProductName(), found.getUserName(), db.getCatalog(), db.getSchema(),
                db.getTransactionIsolation(), found.getDefaultTransactionIsolation(), found.getMaxColumnNameLength(),
                found.getMaxColumnsInIndex(), List.of(found.getSQLKeywords().split(",")).contains("ilike")));
    }

    static ResultSet metadata(DatabaseMetaData found, String call) throws SQLException {
        return switch (call) {
            case "getCatalogs" -> found.getCatalogs();
            case "getSchemas" -> found.getSchemas();
            case "getTables" -> found.getTables(null, "public", "%", null);
            case "getColumns" -> found.getColumns(null, "public", "%", "%");
            case "getColumnsInSchema" -> found.getColumns(null, "sales", "Line Items", "%");
            case "getPrimaryKeys" -> found.getPrimaryKeys(null, "sales", "Line Items");
            case "getBestRowIdentifier" -> found.getBestRowIdentifier(null, "public", "customers", 0, false);
            case "getIndexInfo" -> found.getIndexInfo(null, "public", "orders", false, true);
            case "getUniqueIndexInfo" -> found.getIndexInfo(null, "sales", "Line Items", true, true);
            case "getImportedKeys" -> found.getImportedKeys(null, "public", "orders");
            case "getTablePrivileges" -> found.getTablePrivileges(null, "public", "orders");
            case "getTypeInfo" -> found.getTypeInfo();
            case "getUDTs" -> found.getUDTs(null, "public", "%", new int[] {Types.DISTINCT});
            case "getFunctions" -> found.getFunctions(null, "pg_catalog", "initcap");
            case "getFunctionColumns" -> found.getFunctionColumns(null, "pg_catalog", "initcap", "%");
            case "getProcedures" -> found.getProcedures(null, "public", "%");
            default -> throw new IllegalArgumentException(call);
        };
    }

    // As lines of tab-separated values, under the names of the columns.
    static void print(ResultSet rows) throws SQLException {
        var columns = rows.getMetaData();
        var line = new String[columns.getColumnCount()];
        for (int column = 1; column <= line.length; column++) {
            line[column - 1] = columns.getColumnLabel(column);
        }
        System.out.println(String.join("\t", line));
        while (rows.next()) {
            for (int column = 1; column <= line.length; column++) {
                line[column - 1] = rows.getString(column);
            }
            System.out.println(String.join("\t", line));
        }
    }

    static String show(Object value) throws SQLException {
        return Arrays.deepToString(new Object[] {value instanceof Array array ? array.getArray() : value});
    }
}
