"""The address, credentials and TLS settings of an MQTT broker."""

from typing import Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from leafwatch.settings.fields import ExistingFile, Section, create_key_error

DEFAULT_PORT = 1883
DEFAULT_TLS_PORT = 8883


class MqttSettings(Section):
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int | None = Field(default=None, ge=1, le=65535)
    version: Literal["5", "3.1.1"] = "5"
    username: str | None = None
    password: SecretStr | None = None
    password_file: ExistingFile | None = None
    password_credential: str | None = Field(default=None, pattern=r"^[\w][\w.-]*$")
    tls: bool | None = None
    ca_file: ExistingFile | None = None
    cert_file: ExistingFile | None = None
    key_file: ExistingFile | None = None
    keepalive_s: int = Field(default=15, ge=2, le=3600)

    @property
    def uses_tls(self) -> bool:
        """Unless `tls` is set, a certificate or port 8883 implies TLS, so that no password is sent unencrypted."""
        if self.tls is not None:
            return self.tls
        return bool(self.ca_file or self.cert_file or self.port == DEFAULT_TLS_PORT)

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (DEFAULT_TLS_PORT if self.uses_tls else DEFAULT_PORT)

    @field_validator("host")
    @classmethod
    def _validate_host(cls, host: str) -> str:
        if "/" in host or " " in host or host.count(":") == 1:
            raise ValueError("expected only a host name or IP address; set the port under 'port'")
        return host

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        password_keys = [key for key in ("password", "password_file", "password_credential") if getattr(self, key)]
        if len(password_keys) > 1:
            raise create_key_error(
                password_keys[1], f"set either '{password_keys[0]}' or '{password_keys[1]}', not both"
            )
        if password_keys and not self.username:
            raise create_key_error(password_keys[0], "a password requires 'username'")
        if self.key_file and not self.cert_file:
            raise create_key_error("key_file", "requires 'cert_file'")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise create_key_error("tls", "is off, but 'ca_file' or 'cert_file' is set")
        return self
