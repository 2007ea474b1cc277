from datetime import datetime
from decimal import Decimal
from typing import Any

import pytest
import sqlalchemy as sa
from scenarios import Pair, ship
from servers import Server
from sqlalchemy.dialects import postgresql
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

DRIVERS = pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])


def engine(server: Server, driver: str = "psycopg") -> sa.Engine:
    return sa.create_engine(server.url.replace("postgres:", f"postgresql+{driver}:"), poolclass=sa.NullPool)


def reflect(db: sa.Connection, name: str) -> sa.Table:
    table = sa.Table(name, sa.MetaData(), autoload_with=db)
    for column in table.columns:
        if isinstance(kind := getattr(column.type, "item_type", column.type), sa.JSON):
            kind.none_as_null = True
    return table


def test_produces_replays_and_consumes(server: Server) -> None:
    def execute(sql: str, value: object = None) -> Any:
        result = db.execute(sa.text(sql), {"value": value})
        return result.all() if result.returns_rows else []

    with engine(server).connect().execution_options(isolation_level="AUTOCOMMIT") as db:
        ship(server, execute, ":value")


@DRIVERS
def test_every_type_round_trips_through_reflected_tables(both: Pair, driver: str) -> None:
    def client(server: Server) -> object:
        with engine(server, driver).begin() as db:
            samples = reflect(db, "samples")
            rows = [dict(row) for row in db.execute(samples.select().order_by(samples.c.id)).mappings()]
            db.execute(reflect(db, "echoes").insert(), rows)
            return rows, [repr(column.type) for column in samples.columns]

    both.round_trip(client)


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"

    id: Mapped[int] = mapped_column(sa.BigInteger, sa.Identity(), primary_key=True)
    name: Mapped[str] = mapped_column(sa.String(20), index=True, comment="As on the card")
    balance: Mapped[Decimal] = mapped_column(sa.Numeric(12, 2), server_default="0")
    opened: Mapped[datetime] = mapped_column(sa.DateTime(timezone=True), server_default=sa.func.now())


class Payment(Base):
    __tablename__ = "payments"

    id: Mapped[int] = mapped_column(primary_key=True)
    account: Mapped[int]
    details: Mapped[dict[str, str]] = mapped_column(postgresql.JSONB)


@DRIVERS
def test_the_orm_gets_generated_keys(server: Server, driver: str) -> None:
    db = engine(server, driver)
    for _ in range(2):
        Base.metadata.create_all(db)
    with Session(db) as session:
        accounts = [Account(name=name) for name in ("shop", "bank", "till")]
        session.add_all(accounts)
        session.commit()
        assert [f"{account.id} {account.balance}" for account in accounts] == ["1 0.00", "2 0.00", "3 0.00"]

        session.add_all(Payment(account=2, details={"by": by}) for by in ("card", "cash", "card"))
        session.get_one(Account, 2, with_for_update=True).balance += Decimal("2.50")
        session.delete(accounts[0])
        savepoint = session.begin_nested()
        session.add(Account(name="undone"))
        session.flush()
        savepoint.rollback()
        session.commit()

        by_card = sa.and_(Payment.account == Account.id, Payment.details["by"].astext == "card")
        report = sa.select(Account.name, Account.balance, sa.func.count(Payment.id)).outerjoin(Payment, by_card)
        rows = session.execute(report.group_by(Account.id).order_by(Account.id))
        assert [tuple(row) for row in rows] == [("bank", Decimal("2.50"), 2), ("till", 0, 0)]
    Base.metadata.drop_all(db)
    assert sa.inspect(db).get_table_names() == []


def test_core_upserts_and_streams(server: Server) -> None:
    counts = sa.Table("counts", sa.MetaData(), sa.Column("word", sa.Text, primary_key=True), sa.Column("n", sa.Integer))
    insert = postgresql.insert(counts)
    upsert = insert.on_conflict_do_update(index_elements=["word"], set_={"n": counts.c.n + insert.excluded.n})
    with engine(server).begin() as db:
        counts.create(db)
        for words in ("abc", "bcd"):
            db.execute(upsert, [{"word": word, "n": 1} for word in words])
        rows = db.execute(counts.select().order_by("word").execution_options(yield_per=3))
        assert [tuple(row) for row in rows] == [("a", 1), ("b", 2), ("c", 2), ("d", 1)]


@pytest.mark.parametrize(
    "listing",
    [
        "get_table_names",
        "get_view_names",
        "get_sequence_names",
        "get_multi_columns",
        "get_multi_pk_constraint",
        "get_multi_foreign_keys",
        "get_multi_indexes",
        "get_multi_unique_constraints",
        "get_multi_check_constraints",
        "get_multi_table_comment",
    ],
)
def test_reflects(shop: Pair, listing: str) -> None:
    def client(server: Server) -> object:
        found = [getattr(sa.inspect(engine(server)), listing)(schema=schema) for schema in (None, "sales")]
        return [repr(sorted(each.items() if isinstance(each, dict) else each)) for each in found]

    shop.agree(client)


def test_reflects_schemas_and_a_view(shop: Pair) -> None:
    shop.agree(lambda server: [name for name in sa.inspect(engine(server)).get_schema_names() if name != "sys"])
    shop.agree(lambda server: repr(sa.inspect(engine(server)).get_columns("big_orders")))
    # The definition must mean the same, in whatever words.
    shop.server.sql("INSERT INTO orders (id, total) VALUES (1, 100), (2, 101)")
    assert shop.server.sql(sa.inspect(engine(shop.server)).get_view_definition("big_orders")) == [(2, 101)]
