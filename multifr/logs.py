"""One log for all processes, on standard error: JSON lines, or plain text on a terminal."""

import logging
import sys
import traceback
from contextvars import ContextVar
from typing import Any

import structlog
from structlog.typing import EventDict

REQUEST_ID: ContextVar[str | None] = ContextVar("request_id", default=None)

# After the first line, these libraries' errors quote the data that they failed on.
_QUOTE_DATA = ("psycopg", "pydantic", "sqlalchemy")


def configure_logs() -> None:
    plain = sys.stderr.isatty()
    shared: list[Any] = [structlog.stdlib.add_log_level, structlog.processors.TimeStamper("iso"), _add_request_id]
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    formatter = structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=shared,
        processors=[
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            structlog.processors.ExceptionRenderer(lambda raised: _described(raised[1])),
            structlog.dev.ConsoleRenderer(pad_event_to=0) if plain else structlog.processors.JSONRenderer(),
        ],
    )
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], level=logging.INFO, force=True)
    logging.captureWarnings(True)
    # httpx would log the webhook's URL, which may hold a token.
    for chatty in ("alembic", "httpx", "uvicorn"):
        logging.getLogger(chatty).setLevel(logging.WARNING)


def _add_request_id(_logger: object, _level: str, event: EventDict) -> EventDict:
    if request_id := REQUEST_ID.get():
        event["request_id"] = request_id
    return event


def _described(error: BaseException) -> str:
    message = str(error).partition("\n")[0] if type(error).__module__.startswith(_QUOTE_DATA) else str(error)
    own = f"{''.join(traceback.format_tb(error.__traceback__))}{type(error).__name__}: {message}"
    return f"{_described(error.__cause__)}\nwhich caused:\n{own}" if error.__cause__ else own
