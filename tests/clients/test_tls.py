"""psql verifies the server, binds its password to the channel, and shows a certificate of its own."""

import subprocess
from pathlib import Path

import pytest
from certificates import PASSWORD, issue, secure_node
from servers import POSTGRES_BIN, Server


def psql(server: Server, options: str, host: str = "127.0.0.1") -> str:
    """Its output, or its error."""
    target = f"host={host} hostaddr=127.0.0.1 port={server.port} user=millrace {options}"
    command = [str(POSTGRES_BIN / "psql"), "-XAtw", target, "-c", "SELECT current_user"]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


@pytest.mark.parametrize("signature", ["-sha256", "-sha512", "-sha384 -sigopt rsa_padding_mode:pss"])
def test_verify_full_with_channel_binding(tmp_path: Path, signature: str) -> None:
    with secure_node(tmp_path, signature) as server:
        verified = f"sslmode=verify-full sslrootcert={tmp_path}/ca.pem channel_binding=require"
        assert psql(server, f"{verified} password={PASSWORD}") == "millrace\n"
        assert 'password authentication failed for user "millrace"' in psql(server, f"{verified} password=wrong")
        assert "does not match host name" in psql(server, f"{verified} password={PASSWORD}", host="localhost")
        assert "requires TLS" in psql(server, f"sslmode=disable password={PASSWORD}")


def test_a_client_certificate_stands_for_the_password(tmp_path: Path) -> None:
    with secure_node(tmp_path) as server:
        for name, expected in [("millrace", "millrace\n"), ("other", "no password supplied\n")]:
            issue(tmp_path, name)
            own = f"sslcert={tmp_path}/{name}.pem sslkey={tmp_path}/{name}.key"
            assert psql(server, f"sslmode=verify-full sslrootcert={tmp_path}/ca.pem {own}").endswith(expected)
