// client URL SCENARIO prints what pgx sees, for test_pgx.py to check. It is built in the module of examples/go.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var ctx = context.Background()

func main() {
	db := must(pgx.Connect(ctx, os.Args[1]))
	defer db.Close(ctx)
	if os.Args[2] == "batches" {
		batches(db)
	} else {
		types(db, os.Args[2])
	}
}

func types(db *pgx.Conn, write string) {
	var values, texts [][]any
	var names, placeholders []string
	rows := must(db.Query(ctx, "SELECT * FROM samples WHERE id > $1 ORDER BY id", 0))
	for index, field := range rows.FieldDescriptions() {
		names, placeholders = append(names, field.Name), append(placeholders, fmt.Sprint("$", index+1))
		fmt.Println(field.Name, field.DataTypeOID, field.DataTypeSize, field.TypeModifier, field.Format)
	}
	for rows.Next() {
		text := make([]any, len(names))
		for index, raw := range rows.RawValues() {
			fmt.Printf("%s %q\n", names[index], raw)
			if raw != nil {
				text[index] = string(raw)
			}
		}
		values, texts = append(values, must(rows.Values())), append(texts, text)
	}
	must(0, rows.Err())
	if write == "copy" {
		must(db.CopyFrom(ctx, pgx.Identifier{"echoes"}, names, pgx.CopyFromRows(values)))
		return
	}
	if write == "text" {
		values = texts
	}
	for _, row := range values {
		must(db.Exec(ctx, "INSERT INTO echoes VALUES ("+strings.Join(placeholders, ", ")+")", row...))
	}
}

// A batch is one transaction. The second ends on a key of the first.
func batches(db *pgx.Conn) {
	must(db.Exec(ctx, "CREATE TABLE t (id int PRIMARY KEY)"))
	for _, first := range []int{100, 1} {
		var batch pgx.Batch
		for id := first; id < first+100; id++ {
			batch.Queue("INSERT INTO t VALUES ($1)", id)
		}
		var refusal *pgconn.PgError
		if err := db.SendBatch(ctx, &batch).Close(); errors.As(err, &refusal) {
			fmt.Println(refusal.Code)
		} else {
			must(0, err)
		}
		must(0, db.Ping(ctx))
		must(0, db.DeallocateAll(ctx))
	}
	fmt.Println(must(pgx.CollectRows(must(db.Query(ctx, "SELECT count(*), min(id) FROM t")), pgx.RowToMap)))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
