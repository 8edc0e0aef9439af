"""A center that remote clients can reach: the required user, and TLS."""

import ssl

import httpx
import trustme

from support.command import run_leafwatch

PASSWORD = "correct horse battery"


def test_public_center_requires_a_user_and_serves_tls(tmp_path, make_center_process):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "center.pem")
    center = make_center_process(web={"port": 0, "names": "farm.example", "cert_file": "center.pem"})
    result = run_leafwatch("center", "--config", center.settings_path)
    assert result.returncode == 2
    assert "needs a login" in result.stderr

    result = run_leafwatch("center", "user", "ann", "--config", center.settings_path, input=f"{PASSWORD}\n")
    assert result.stdout == "users: ann\n"

    ssl_context = ssl.create_default_context()
    authority.configure_trust(ssl_context)
    center.start()
    response = httpx.post(f"{center.url}/api/login", json={"name": "ann", "password": PASSWORD}, verify=ssl_context)
    assert "Secure" in response.headers["set-cookie"]

    center.stop()
    for path in (tmp_path / "center").iterdir():
        assert PASSWORD.encode() not in path.read_bytes(), path
