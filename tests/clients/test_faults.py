"""Faults that users of drivers met in other servers that speak Postgres's protocol."""

from servers import Server


def test_npgsqls_resets_leave_a_new_session(server: Server) -> None:
    # Npgsql sends the long one while it has prepared statements to keep.
    keeping = (
        "SET SESSION AUTHORIZATION DEFAULT; RESET ALL; CLOSE ALL; UNLISTEN *; SELECT pg_advisory_unlock_all(); "
        "DISCARD SEQUENCES; DISCARD TEMP"
    )
    with server.connect() as db:
        for reset in (keeping, "DISCARD ALL"):
            db.execute("SET TIME ZONE 'Asia/Tokyo'; DECLARE c CURSOR WITH HOLD FOR SELECT 1")
            db.execute(reset)
            assert db.execute("SHOW TimeZone").fetchall() == [("UTC",)]
