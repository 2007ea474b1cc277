from typing import Any

import pandas as pd
import pytest
import sqlalchemy as sa
from scenarios import Pair, ship
from servers import Server
from test_sqlalchemy import engine, reflect


def test_produces_replays_and_consumes(server: Server) -> None:
    def execute(sql: str, *parameters: Any) -> Any:
        if sql.startswith(("INSERT", "SELECT", "FETCH")):
            return pd.read_sql_query(sql, db, params=parameters).itertuples(index=False)
        return db.exec_driver_sql(sql)

    with engine(server).connect().execution_options(isolation_level="AUTOCOMMIT") as db:
        ship(server, execute, "%s")


def test_every_type_round_trips(both: Pair) -> None:
    def client(server: Server) -> object:
        with engine(server).begin() as db:
            # One row at a time, since a NULL turns a column of integers into floats.
            frames = list(pd.read_sql("SELECT * FROM samples ORDER BY id", db, coerce_float=False, chunksize=1))
            types: Any = {column.name: column.type for column in reflect(db, "echoes").columns}
            for frame in frames:
                # Or pandas would write a timedelta as an integer.
                frame.astype(object).to_sql("echoes", db, if_exists="append", index=False, dtype=types)
            return [(frame.to_dict(), frame.dtypes.to_dict()) for frame in frames]

    both.round_trip(client)


@pytest.mark.parametrize("method", [None, "multi"])
def test_a_frame_makes_a_topic_and_comes_back(server: Server, method: Any) -> None:
    frame = pd.DataFrame(
        {
            "Taken at": pd.date_range("2024-03-30", periods=300, freq="h", tz="UTC", unit="us"),
            "site": ["Tromsø", None, "it's"] * 100,
            "degrees": [-1.5, None, 1e-9] * 100,
            "checked": [True, False, True] * 100,
        }
    )
    db = engine(server)
    for _ in range(2):
        frame.to_sql("Readings 2024", db, if_exists="replace", method=method, chunksize=128)
    found = pd.read_sql_table("Readings 2024", db, index_col="index").sort_index()
    pd.testing.assert_frame_equal(found, frame, check_names=False)
    assert [index["column_names"] for index in sa.inspect(db).get_indexes("Readings 2024")] == [["index"]]
