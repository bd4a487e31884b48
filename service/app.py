"""Puts the service together."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from multifr.service import (
    audit,
    data,
    disclosure,
    impressions,
    keys,
    mail,
    personal_data,
    policy,
    probes,
    reports,
    segment,
    training,
    versions,
)
from multifr.service.access import Access
from multifr.service.browser import routes as browser
from multifr.service.console import routes as console
from multifr.service.dashboard import routes as dashboard
from multifr.service.gate import Gate
from multifr.service.lists import routes as lists
from multifr.service.lists.shortcut import Shortcut
from multifr.service.metrics import routes as metrics
from multifr.service.metrics.monitor import Monitor
from multifr.service.problems import DOCUMENTED, ProblemDetails, answer_errors_with_problems
from multifr.service.requestlog import RequestLog
from multifr.service.routing import RouteTable
from multifr.service.runtime import Runtime
from multifr.service.webhook.watcher import Watcher
from multifr.settings import Settings
from multifr.store.store import Store

FEATURES = (
    lists,
    mail,
    # Ahead of `data`, whose ids may hold slashes.
    personal_data,
    data,
    segment,
    disclosure,
    training,
    versions,
    policy,
    audit,
    impressions,
    reports,
    keys,
    probes,
    metrics,
    dashboard,
    console,
    browser,
)


def create_app(settings: Settings, folder: Path | None = None) -> Gate:
    """Each worker process calls this, after `multifr serve` has migrated the store. Workers share one folder."""
    runtime = Runtime(Store.open(settings, migrated=True), folder)
    monitor = Monitor(runtime, folder)
    api = FastAPIOffline(
        title="multifr",
        summary="Accurate lists, fair exposure, and proof of both.",
        version=version("multifr"),
        lifespan=lambda _app: runtime.running(Watcher(runtime).run, monitor.keep_publishing),
        responses=DOCUMENTED,
        generate_unique_id_function=lambda route: route.name,
        redoc_url=None,
        static_url="/docs/static",
        redirect_slashes=False,
    )
    api.state.runtime, api.state.monitor = runtime, monitor
    answer_errors_with_problems(api)
    docs_pages = list(api.routes)
    for feature in FEATURES:
        api.include_router(feature.router)
    api.state.routes = routes = RouteTable(docs_pages, api.routes[len(docs_pages) :])
    _complete_openapi(api)
    request_log = RequestLog(settings.log_all_requests)
    app = Shortcut(api, runtime)
    access = Access(runtime.keyring, runtime.admission.addresses)
    return Gate(app, routes, access, runtime.admission, monitor.requests, request_log)


def _complete_openapi(api: FastAPI) -> None:
    """Adds what happens outside the routes: problem documents and keys."""
    generate = api.openapi

    def completed() -> dict[str, Any]:
        schema = generate()
        schema["components"]["schemas"]["Problem"] = ProblemDetails.model_json_schema()
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return schema

    api.openapi = completed  # type: ignore[method-assign]
