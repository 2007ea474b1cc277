// client.js URL SCENARIO prints what node-postgres sees, for test_node.py to check.

const { Pool } = require("pg");
const Cursor = require("pg-cursor");

const scenarios = {
  async types(pool) {
    const { rows, fields } = await pool.query({ text: "SELECT * FROM samples ORDER BY id", rowMode: "array" });
    const text = `INSERT INTO echoes VALUES (${fields.map((_, index) => `$${index + 1}`)})`;
    for (const values of rows) {
      fields.forEach((field, index) => console.log(field.name, field.dataTypeID, JSON.stringify(values[index])));
      await pool.query({ name: "echo", text, values });
    }
  },

  // The driver decodes only some types from binary, and only bytes that are valid UTF-8.
  async binary(pool) {
    const text = "SELECT $1::int2 AS a, $2::int4 AS b, $3::bool AS c, $4::text AS d, $5::float8 AS e";
    console.log(JSON.stringify((await pool.query({ text, values: [12, 70000, true, "é", 2.5], binary: true })).rows));
  },

  async pages(pool) {
    await pool.query("CREATE TABLE t (a int)");
    await Promise.all(Array.from({ length: 25 }, (_, a) => pool.query("INSERT INTO t VALUES ($1)", [a])));
    const db = await pool.connect();
    const cursor = db.query(new Cursor("SELECT a FROM t WHERE a >= $1 ORDER BY a", [20]));
    for (let page; (page = await cursor.read(2)).length > 0; ) console.log(page.map((row) => row.a).join());
    db.release();
  },
};

const pool = new Pool({ connectionString: process.argv[2], max: 4 });
scenarios[process.argv[3]](pool).then(() => pool.end());
