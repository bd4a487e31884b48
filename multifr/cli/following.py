"""Following a training job to its end."""

import time
from collections.abc import Callable
from contextlib import suppress

from multifr.cli.client import Client, Json
from multifr.cli.stopping import Stop, holding_signals
from multifr.cli.terminal import inert, note, progress_bar
from multifr.errors import Conflict, MultifrError, TrainingFailed, Unavailable

_POLL_SECONDS = 0.3
_STAGES = {
    "split": "setting events aside to test on",
    "backbone": "learning users' tastes",
    "sequence": "learning what comes after what",
    "blend": "weighing the evidence",
    "judge": "testing its accuracy",
    "multi_fr": "balancing accuracy and fairness",
    "refit": "learning from all events",
    "calibrate": "measuring what fairness costs",
}


def train_and_wait(client: Client, recipe: Json, patience: float = 60) -> Json:
    """The job, once it has succeeded. It is cancelled by a signal, or after `patience` seconds with no trainer."""
    with holding_signals() as stop:
        job_id = client.call("POST", "/train", recipe)["job_id"]
        try:
            with progress_bar("Training") as advance:
                job = _follow(client, job_id, patience, advance, stop)
        except SystemExit:
            note(_cancel(client, job_id))
            raise
    stop.if_asked()
    if job["status"] == "failed":
        raise TrainingFailed(f"Training failed, and the served version is unchanged. {inert(job['error'])}")
    if job["status"] == "cancelled":
        raise Conflict(f"Job {job_id} was cancelled, and published nothing.")
    return job


def _follow(client: Client, job_id: str, patience: float, advance: Callable[[float, str], None], stop: Stop) -> Json:
    answered = trainer_seen = time.monotonic()
    while True:
        stop.if_asked()
        try:
            job = client.get(f"/train/{job_id}")
            busy = job["status"] != "queued" or _a_job_is_running(client)
        except Unavailable as error:
            # Jobs outlive a restart of the service, so following one does too.
            if client.temporary or time.monotonic() - answered > patience:
                raise Unavailable(f"{error} Job {job_id} is kept, and goes on once a trainer runs.") from error
        else:
            answered = time.monotonic()
            if job["status"] not in ("queued", "running"):
                advance(job["progress"], job["status"])
                return job
            stage = _STAGES.get(job["stage"], job["stage"])
            advance(job["progress"], stage or ("behind another job" if busy else "waiting for a trainer"))
            if busy:
                trainer_seen = answered
            elif answered - trainer_seen > patience:
                cause = "The job's trainer died, and no other took it" if job["attempts"] else "No trainer took the job"
                raise Unavailable(
                    f"{cause} in {patience:g} seconds. {_cancel(client, job_id)} "
                    "Start `multifr worker`, or `multifr serve` without --no-trainer."
                )
        time.sleep(_POLL_SECONDS)


def _a_job_is_running(client: Client) -> bool:
    return any(job["status"] == "running" for job in client.get("/train")["jobs"])


def _cancel(client: Client, job_id: str) -> str:
    """Says what became of the job."""
    with suppress(MultifrError):
        client.call("DELETE", f"/train/{job_id}")
        return f"Job {job_id} is cancelled, and published nothing."
    return f"Job {job_id} could not be cancelled; GET /train/{job_id} has its state."
