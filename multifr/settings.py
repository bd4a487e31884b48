"""Settings, read from MULTIFR_* environment variables."""

import os
from base64 import b64decode
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from cronsim import CronSim, CronSimError
from pydantic import Field, HttpUrl, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from multifr.errors import InvalidInput

SANDBOX_MARKER = "SANDBOX.txt"

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MULTIFR_", env_ignore_empty=True)

    home: Path = Path("multifr-data")
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    artifact_url: str | None = None
    api_key: SecretStr | None = None
    url: str | None = None

    webhook_url: SecretStr | None = None
    webhook_secret: SecretStr | None = Field(None, validate_default=True)
    webhook_quiet_minutes: Positive = 60

    log_all_requests: bool = False
    shutdown_delay_seconds: Annotated[int, Field(ge=0)] = 0

    device: Literal["auto", "cpu"] = "auto"
    train_schedule: str | None = None
    job_lease_seconds: Positive = 20
    keep_versions: Annotated[int, Field(ge=1)] = 10
    keep_versions_days: Positive = 30

    feedback_window_minutes: Positive = 30
    list_retention_days: Positive = 30
    guest_retention_days: Positive = 30
    report_schedule: str | None = None

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @field_validator("webhook_url")
    @classmethod
    def _callable(cls, url: SecretStr | None) -> SecretStr | None:
        try:
            return url and SecretStr(str(HttpUrl(url.get_secret_value())))
        except ValidationError:
            raise ValueError("it must look like https://host/path") from None

    @field_validator("webhook_secret")
    @classmethod
    def _signs(cls, secret: SecretStr | None, given: ValidationInfo) -> SecretStr | None:
        if given.data.get("webhook_url") and not 24 <= len(_decoded(secret)) <= 64:
            raise ValueError("the webhook needs 24 to 64 random bytes, as from: echo whsec_$(openssl rand -base64 32)")
        return secret

    @property
    def is_sandbox(self) -> bool:
        """Whether the data exists for invented traffic, as the demo's does."""
        elsewhere = self.database_url or self.redis_url or self.artifact_url
        return not elsewhere and (self.home / SANDBOX_MARKER).is_file()

    @property
    def has_data(self) -> bool:
        return bool(self.database_url) or (self.home / "records.db").exists()

    @property
    def webhook_key(self) -> bytes:
        return _decoded(self.webhook_secret)

    @field_validator("api_key")
    @classmethod
    def _not_blank(cls, key: SecretStr | None) -> SecretStr | None:
        if key is not None and not key.get_secret_value().strip():
            raise ValueError("it is blank. Unset it, or give a long random text")
        return key

    @field_validator("train_schedule", "report_schedule")
    @classmethod
    def _cron(cls, schedule: str | None) -> str | None:
        if schedule is not None:
            try:
                CronSim(schedule, datetime.now(UTC))
            except CronSimError as error:
                raise ValueError(f"{error}. Give a cron expression, such as '0 3 * * *' for 03:00 UTC") from error
        return schedule

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """A file in MULTIFR_SECRETS_DIR that is named like a variable stands in for it."""
        secrets_dir = os.environ.get("MULTIFR_SECRETS_DIR") or None
        if secrets_dir and not Path(secrets_dir).is_dir():
            raise InvalidInput(f"MULTIFR_SECRETS_DIR: {secrets_dir} is not a folder. Mount it, or unset the variable.")
        try:
            overrides["_secrets_dir"] = secrets_dir
            return cls(**overrides)
        except ValidationError as error:
            faults = (f"MULTIFR_{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors())
            raise InvalidInput("; ".join(faults)) from None


def _decoded(secret: SecretStr | None) -> bytes:
    with suppress(ValueError):
        return b64decode(secret.get_secret_value().strip().removeprefix("whsec_") if secret else "", validate=True)
    return b""
