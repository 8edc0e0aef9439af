"""The login and logout routes."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Body, Request, Response

from leafwatch_center.users import MAX_CREDENTIAL_LENGTH, SESSION_LIFETIME, create_session, delete_session
from leafwatch_center.web.context import SESSION_COOKIE, get_app_state, get_client_address

Credential = Annotated[str, Body(max_length=MAX_CREDENTIAL_LENGTH)]

router = APIRouter(include_in_schema=False)


@router.post("/api/login", status_code=204)
def start_session(request: Request, response: Response, name: Credential, password: Credential) -> None:
    app = get_app_state(request)
    with app.database.connect() as connection:
        user = app.authenticator.authenticate_user(connection, get_client_address(request), name, password)
    with app.database.begin_write() as connection:
        token = create_session(connection, user, datetime.now(UTC))
    origin_scheme = request.headers.get("origin", "").partition(":")[0]  # https behind a TLS-terminating proxy
    response.set_cookie(
        SESSION_COOKIE,
        token,
        max_age=int(SESSION_LIFETIME.total_seconds()),
        httponly=True,
        samesite="lax",
        secure="https" in (request.url.scheme, origin_scheme),
    )


@router.post("/api/logout", status_code=204)
def end_session(request: Request, response: Response) -> None:
    with get_app_state(request).database.begin_write() as connection:
        delete_session(connection, request.cookies.get(SESSION_COOKIE, ""))
    response.delete_cookie(SESSION_COOKIE)
