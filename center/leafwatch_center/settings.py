"""The center's settings file. Every key has a default."""

import ipaddress
import re
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Self
from zoneinfo import ZoneInfo, available_timezones

import httpx
from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from leafwatch.filesystem import get_state_home
from leafwatch.settings.fields import ExistingFile, LocalPath, OneOrMore, Section, create_key_error
from leafwatch.settings.mqtt import MqttSettings
from leafwatch.settings.yaml_document import YamlDocument

DEFAULT_PORT = 8470


def is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def is_loopback(host: str) -> bool:
    return host == "localhost" or (is_ip_address(host) and ipaddress.ip_address(host).is_loopback)


def _normalize_host(host: str) -> str:
    if not (is_ip_address(host) or re.fullmatch(r"[\w.-]+", host, re.ASCII)):
        raise ValueError("expected a host name or IP address, without http:// or a port")
    return host.lower()


Host = Annotated[str, AfterValidator(_normalize_host)]


class WebSettings(Section):
    host: Host = "127.0.0.1"
    port: int = Field(default=DEFAULT_PORT, ge=0, le=65535)
    names: OneOrMore[Host] = ()
    cert_file: ExistingFile | None = None
    key_file: ExistingFile | None = None

    @property
    def is_public(self) -> bool:
        """Whether remote clients can connect: directly, or through a proxy whose host name is in `names`."""
        return not all(is_loopback(host) for host in (self.host, *self.names))

    @model_validator(mode="after")
    def _require_certificate_with_key(self) -> Self:
        if self.key_file and not self.cert_file:
            raise create_key_error("key_file", "'key_file' requires 'cert_file'")
        return self


class ImageRetentionSettings(Section):
    keep_days: float = Field(default=30, gt=0, le=36_500)
    quota_mb: float = Field(default=10_000, gt=0, le=1e9)


class CenterSettings(Section):
    mqtt: MqttSettings = Field(default_factory=MqttSettings)
    web: WebSettings = Field(default_factory=WebSettings)
    state_dir: LocalPath = Field(default_factory=lambda: get_state_home() / "center")
    database: SecretStr | None = None
    pictures: ImageRetentionSettings = Field(default_factory=ImageRetentionSettings)
    webhook: SecretStr | None = None
    stale_h: float = Field(default=36, gt=0, le=100_000)
    offline_min: float = Field(default=30, gt=0, le=1_000_000)
    timezone: str | None = None

    @property
    def zone_info(self) -> tzinfo | None:
        """The configured time zone, or None for the system's local time."""
        return ZoneInfo(self.timezone) if self.timezone else None

    @property
    def database_url(self) -> URL:
        if self.database:
            return make_url(self.database.get_secret_value()).set(drivername="postgresql+psycopg")
        return URL.create("sqlite", database=str(self.state_dir / "center.sqlite"))

    @field_validator("database")
    @classmethod
    def _validate_database_url(cls, secret_url: SecretStr | None) -> SecretStr | None:
        if not secret_url:
            return secret_url
        message = "expected postgresql://user:password@host/name, with any @ in the password as %40; omit it for SQLite"
        try:
            url = make_url(secret_url.get_secret_value())
        except ArgumentError, ValueError:
            raise ValueError(message) from None
        if url.get_backend_name() not in ("postgresql", "postgres") or "@" in (url.host or ""):
            raise ValueError(message)
        return secret_url

    @field_validator("webhook")
    @classmethod
    def _validate_webhook_url(cls, secret_url: SecretStr | None) -> SecretStr | None:
        if not secret_url:
            return secret_url
        message = "expected a URL that starts with https:// or http://"
        try:
            url = httpx.URL(secret_url.get_secret_value())
        except httpx.InvalidURL:
            raise ValueError(message) from None
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError(message)
        return secret_url

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str | None) -> str | None:
        if name and name not in available_timezones():
            raise ValueError(f"unknown time zone '{name}'; expected a name such as Europe/Amsterdam or Asia/Tokyo")
        return name


def load_center_settings(path: Path | None) -> CenterSettings:
    return YamlDocument(path).validate_as(CenterSettings) if path else CenterSettings()
