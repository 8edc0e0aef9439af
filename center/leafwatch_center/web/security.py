"""Middleware that rejects DNS rebinding, cross-site and oversized requests, and adds security headers."""

import socket
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from leafwatch_center.settings import WebSettings, is_ip_address, is_loopback

MAX_BODY_BYTES = 1_000_000
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class SecurityMiddleware:
    def __init__(self, settings: WebSettings) -> None:
        self._is_bound_to_loopback = is_loopback(settings.host)
        self._allowed_hosts = {settings.host, *settings.names}
        if not self._is_bound_to_loopback:
            hostname = socket.gethostname().lower()
            self._allowed_hosts |= {hostname, f"{hostname}.local"}

    async def __call__(self, request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = self._check_request(request)
        if response is None:
            response = await call_next(request)
        for name, value in SECURITY_HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _check_request(self, request: Request) -> Response | None:
        """Return an error response, or None if the request is allowed."""
        headers = request.headers
        host = headers.get("host", "").lower()
        if not self._is_allowed_host(host):
            return _build_error(421, "the Host header is not a name of this center; add it to web.names")

        is_safe_method = request.method in ("GET", "HEAD")
        is_navigation = is_safe_method and headers.get("sec-fetch-dest") == "document"
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        is_cross_origin = "origin" in headers and headers["origin"].lower().partition("://")[2] != host
        if is_cross_origin or (is_cross_site and not is_navigation):
            return _build_error(403, "cross-site requests are not allowed")
        if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
            return _build_error(400, "the URL contains a NUL character")
        if is_safe_method:
            return None

        # An HTML form on another site cannot send this media type.
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type != "application/json":
            return _build_error(415, "expected Content-Type: application/json")
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return _build_error(413, f"the body must have a Content-Length of at most {MAX_BODY_BYTES} bytes")
        return None

    def _is_allowed_host(self, host_header: str) -> bool:
        """DNS rebinding needs a domain name, so an IP address need not be listed."""
        try:
            hostname = urlsplit(f"//{host_header}").hostname or ""
        except ValueError:
            return False
        if is_loopback(hostname) or hostname in self._allowed_hosts:
            return True
        return is_ip_address(hostname) and not self._is_bound_to_loopback


def _build_error(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
