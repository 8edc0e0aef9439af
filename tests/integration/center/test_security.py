"""Request validation, authentication and login rate limiting."""

import pytest

from leafwatch_center import users
from leafwatch_center.web import api, metrics, pages

PASSWORD = "correct horse battery"


def set_grower_password(center, password=PASSWORD):
    with center.database.begin_write() as connection:
        users.set_password(connection, "Grower", password)


def test_unknown_hosts_cross_site_requests_and_invalid_input_are_rejected(center, station):
    center.ingest_messages(station.make_alert())
    acknowledge = {"method": "POST", "url": "/api/alerts/1/acknowledge"}
    for expected_status, request in [
        (421, {"url": "/", "headers": {"Host": "rebound.example:8470"}}),
        (421, {"url": "/", "headers": {"Host": "127.0.0.1.example"}}),
        (403, {**acknowledge, "json": {}, "headers": {"Origin": "http://other.example"}}),
        (403, {**acknowledge, "json": {}, "headers": {"Origin": "http://127.0.0.1:9000"}}),
        (403, {**acknowledge, "json": {}, "headers": {"Origin": "null"}}),
        (403, {"url": "/api/pictures/1", "headers": {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}}),
        (200, {"url": "/alerts/1", "headers": {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}}),
        (415, {**acknowledge, "data": {"a": "form"}}),
        (413, {**acknowledge, "json": {"a": "x" * 1_000_000}}),
        (422, {"method": "POST", "url": "/api/alerts/1/notes", "json": {"text": "a\0"}}),
        (422, {"method": "POST", "url": "/api/alerts/1/snooze", "json": {"hours": 1e99}}),
        (400, {"url": "/plants/%00"}),
        (404, {"url": "/plants/nobody"}),
        (404, {"url": "/racks?station=9007199254740992"}),
        (422, {"url": f"/alerts/{2**64}"}),
        (422, {"url": "/report?start=0001-01-01T00:00"}),
        (422, {"url": "/report?start=2027-01-02T00:00&end=2027-01-01T00:00"}),
    ]:
        response = center.client.request(**{"method": "GET"} | request)
        assert response.status_code == expected_status, request
    assert center.get_json("alerts/1")["state"] == "open"


def test_every_route_requires_authentication_once_a_user_exists(center, station):
    center.ingest_messages(station.make_alert())
    set_grower_password(center)
    for route in (*api.router.routes, *pages.router.routes, *metrics.router.routes):
        path = route.path_format.format_map(dict.fromkeys(route.param_convertors, "1"))
        assert center.client.request(*route.methods, path, json={}).status_code == 401, path
    assert "Log in" in center.client.get("/alerts", headers={"Accept": "text/html"}).text
    assert center.client.get("/metrics", auth=("grower", PASSWORD)).status_code == 200
    assert "HttpOnly" in center.post_json("login", name="Grower ", password=PASSWORD).headers["set-cookie"]
    assert center.post_json("alerts/1/acknowledge").json()["acknowledged_by"] == "grower"

    # A password change invalidates both the session and the cached Basic credentials.
    set_grower_password(center, "another password")
    assert center.client.get("/").status_code == 401
    assert center.client.get("/", auth=("grower", PASSWORD)).status_code == 401

    # Logout invalidates the session on the server, so a copy of the cookie stops working.
    center.post_json("login", name="grower", password="another password")
    copied_cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in center.client.cookies.items())}
    assert center.client.get("/", headers=copied_cookie).status_code == 200
    center.post_json("logout")
    assert center.client.get("/", headers=copied_cookie).status_code == 401


@pytest.mark.parametrize("database_url", [None])
def test_proxy_host_name_requires_authentication_even_without_users(make_center):
    center = make_center(web={"names": "farm.example"})
    assert center.client.get("/", headers={"Host": "farm.example"}).status_code == 401


@pytest.mark.parametrize("database_url", [None])
def test_login_is_rate_limited_after_ten_failures(center):
    set_grower_password(center)
    for attempt in range(10):
        assert center.post_json("login", name="grower", password=str(attempt)).status_code == 401
    assert center.post_json("login", name="grower", password="incorrect").status_code == 429
    assert center.post_json("login", name="grower", password=PASSWORD).status_code == 429
