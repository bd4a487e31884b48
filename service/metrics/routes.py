"""GET /metrics, in Prometheus's text format."""

from collections.abc import Iterable
from dataclasses import dataclass

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest

from multifr.service.metrics.counts import MetricSample
from multifr.service.routing import needs

router = APIRouter(tags=["probes"])

PREFIX = "multifr_"
# Summed over the workers of one replica.
_OF_A_REPLICA = {
    "requests": ("counter", "Requests answered."),
    "request_seconds": ("histogram", "From reading a request's headers to the end of its reply."),
    "shed_requests": ("counter", "Requests refused with 503 because too many were in progress."),
    "lists": ("counter", "Lists drawn, previews included."),
    "list_log_pending": ("gauge", "Served lists that wait in memory for the database."),
    "list_log_dropped": ("counter", "Served lists that the audit will never see, because the buffer was full."),
    "processes": ("gauge", "API processes."),
    "serving": ("gauge", "Processes that serve this version."),
    "impressions_stopped": ("gauge", "Processes that find that a placement's impressions have stopped."),
    "fault": ("gauge", "Processes that cannot reach the database, share the ledger, or load a wanted version."),
}
# The same on every replica.
_OF_THE_INSTALLATION = {
    "jobs": ("gauge", "Training jobs that are open."),
    "last_job_failed": ("gauge", "1 if the last job that ran to its end failed."),
    "webhook_pending": ("gauge", "Calls of the webhook that have not succeeded yet."),
    "last_event_age_seconds": ("gauge", "Since a request last brought a new event."),
    "version_age_seconds": ("gauge", "Since the active version was published."),
    "exposure_gini": ("gauge", "Of the items' exposure in the last hour's fair lists."),
    "gini": ("gauge", "Of the items' slots in the last hour's fair lists."),
    "coverage": ("gauge", "The share of items in the last hour's fair lists."),
    "exposure_share": ("gauge", "In the last hour, for the 20 most exposed groups of each item attribute."),
    "targets": ("gauge", "Targets by their status in the last hour."),
    "target_share": ("gauge", "The share that a target is judged on, for up to 200 targets, the worst first."),
    "target_min_share": ("gauge", "A target's floor."),
    "target_max_share": ("gauge", "A target's ceiling."),
    "target_missed": ("gauge", "1 if a target is missed or unreachable."),
    "predicted_loss": ("gauge", "The share of the plain order's predicted DCG that fair lists give up."),
    "over_budget": ("gauge", "1 if that is above the accuracy budget."),
}
FAMILIES = _OF_A_REPLICA | _OF_THE_INSTALLATION


@router.get("/metrics", response_class=PlainTextResponse, openapi_extra=needs("audit"))
async def metrics(request: Request) -> PlainTextResponse:
    """For Prometheus: this replica's traffic and faults, and the installation's jobs, shares and targets."""
    scrape = _Scrape(await request.app.state.monitor.gather())
    return PlainTextResponse(generate_latest(scrape), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass
class _Scrape:
    samples: list[MetricSample]

    def collect(self) -> Iterable[Metric]:
        merged: dict[tuple[str, str, tuple[tuple[str, str], ...]], float] = {}
        for sample in self.samples:
            family = sample.name if sample.is_gauge else sample.name.rpartition("_")[0]
            series = family, sample.name, tuple(sample.labels.items())
            merged[series] = sample.value + (merged.get(series, 0) if family in _OF_A_REPLICA else 0)
        families = {name: Metric(PREFIX + name, meaning, kind) for name, (kind, meaning) in FAMILIES.items()}
        for (family, name, labels), value in merged.items():
            families[family].add_sample(PREFIX + name, dict(labels), value)
        return families.values()
