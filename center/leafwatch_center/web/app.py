"""Assembles the FastAPI application, and maps exceptions to HTTP responses."""

import logging
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException

from leafwatch.errors import LeafwatchError, escape_unprintable
from leafwatch_center.database.connection import describe_database_error
from leafwatch_center.errors import NotFoundError
from leafwatch_center.web import api, login, metrics, pages
from leafwatch_center.web.context import AppState
from leafwatch_center.web.rendering import render_template
from leafwatch_center.web.security import SecurityMiddleware

log = logging.getLogger(__name__)


def create_app(app_state: AppState) -> FastAPI:
    app = FastAPI(
        title="leafwatch center",
        version=version("leafwatch"),
        openapi_url="/api/openapi.json",
        # FastAPI's documentation pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.center = app_state
    for router in (api.router, pages.router, login.router, metrics.router):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.middleware("http")(SecurityMiddleware(app_state.settings.web))
    for error_type in (HTTPException, RequestValidationError, LeafwatchError, SQLAlchemyError):
        app.add_exception_handler(error_type, _handle_error)
    return app


def _handle_error(request: Request, error: Exception) -> Response:
    status, detail = _classify_error(error)
    detail = escape_unprintable(detail)
    if "text/html" in request.headers.get("accept", ""):
        if status == 401:  # the form is served at the requested URL, so a reload after login shows the requested page
            return render_template("login", status)
        return render_template("error", status, detail=detail)
    # A browser would respond to the Basic challenge with its own login dialog.
    is_browser = "mozilla" in request.headers.get("user-agent", "").lower()
    headers = {"WWW-Authenticate": 'Basic realm="leafwatch"'} if status == 401 and not is_browser else None
    return JSONResponse({"detail": detail}, status, headers)


def _classify_error(error: Exception) -> tuple[int, str]:
    """Return the HTTP status and the message for the client. Database errors are logged, and not disclosed."""
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            first_error = error.errors()[0]
            field_path = ".".join(map(str, first_error["loc"][1:] or first_error["loc"]))
            return 422, f"{field_path}: {first_error['msg'].removeprefix('Value error, ')}"
        case SQLAlchemyError():
            log.warning("database error during a request: %s", describe_database_error(error))
            return 503, "database error; see the center's log for the cause"
        case NotFoundError():
            return 404, str(error)
        case _:
            return 422, str(error)
