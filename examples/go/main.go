// Produces, replays and consumes with pgx: go run -C examples/go . [URL]
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

type shipment struct {
	Offset int64
	City   string
}

func main() {
	url, ctx := "postgres://millrace@127.0.0.1:5492/millrace", context.Background()
	if len(os.Args) > 1 {
		url = os.Args[1]
	}
	pool := must(pgxpool.New(ctx, url))
	defer pool.Close()
	must(pool.Exec(ctx, "DROP TOPIC IF EXISTS shipments CASCADE"))
	must(pool.Exec(ctx, "CREATE TOPIC shipments (city text)"))
	must(pool.Exec(ctx, "CREATE CONSUMER GROUP tracking ON shipments"))

	for _, city := range []string{"Oslo", "Lima", "Pune"} {
		show("produced", must(pool.Query(ctx, "INSERT INTO shipments VALUES ($1) RETURNING _offset, city", city)))
	}

	show("replayed", must(pool.Query(ctx, "SELECT _offset, city FROM shipments AT OFFSET $1", 1)))

	// A member of a group is a connection, so it has one of its own.
	member := must(pgx.Connect(ctx, url))
	defer member.Close(ctx)
	must(member.Exec(ctx, "DECLARE c CURSOR WITH HOLD FOR SELECT _offset, city FROM shipments AT GROUP tracking"))
	// A service would go on after an empty batch.
	for show("consumed", must(member.Query(ctx, "FETCH 2 FROM c"))) > 0 {
		must(member.Exec(ctx, "ACK c"))
	}
}

func show(verb string, rows pgx.Rows) int {
	batch := must(pgx.CollectRows(rows, pgx.RowToStructByPos[shipment]))
	for _, row := range batch {
		fmt.Println(verb, row.Offset, row.City)
	}
	return len(batch)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
