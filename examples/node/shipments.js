// Produces, replays and consumes with node-postgres: npm install pg && node examples/node/shipments.js [URL]

const { Client } = require("pg");

function print(verb, { rows }) {
  for (const row of rows) console.log(verb, row._offset, row.city);
  return rows.length;
}

async function main(url = "postgres://millrace@127.0.0.1:5492/millrace") {
  const db = new Client(url);
  await db.connect();
  await db.query("DROP TOPIC IF EXISTS shipments CASCADE");
  await db.query("CREATE TOPIC shipments (city text)");
  await db.query("CREATE CONSUMER GROUP tracking ON shipments");

  for (const city of ["Oslo", "Lima", "Pune"]) {
    print("produced", await db.query("INSERT INTO shipments VALUES ($1) RETURNING _offset, city", [city]));
  }

  print("replayed", await db.query("SELECT _offset, city FROM shipments AT OFFSET $1", [1]));

  await db.query("DECLARE c CURSOR WITH HOLD FOR SELECT _offset, city FROM shipments AT GROUP tracking");
  // A service would go on after an empty batch.
  while (print("consumed", await db.query("FETCH 2 FROM c")) > 0) {
    await db.query("ACK c");
  }
  await db.end();
}

main(process.argv[2]);
