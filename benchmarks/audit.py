"""The audit's speed and its verdicts.

python -m benchmarks.audit scale            ten million synthetic lists in the window
python -m benchmarks.audit verdicts FOLDER  false alarms and power, with MovieLens's held-out items as feedback
"""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import httpx
import numpy as np
import pandas as pd

from benchmarks import public_data
from benchmarks.als_peer import fit_peer, peer_lists
from benchmarks.serving_shops import install_synthetic, running
from multifr.audit.breakdowns import Breakdown, usual_pairs
from multifr.audit.context import Context
from multifr.audit.fairness import fairness
from multifr.audit.quality import compare_attributes, compare_intersections
from multifr.audit.queries import FairnessQuery
from multifr.audit.upkeep import catch_up, tidying_up
from multifr.audit.worker import Question, spare_the_collector
from multifr.data.arrays import Floats, Ints
from multifr.data.groups import Grouping
from multifr.measurement.metrics import ndcg
from multifr.measurement.statistics import LEVEL
from multifr.settings import Settings
from multifr.store.clock import last_reading
from multifr.store.entities import profiles
from multifr.store.entities.history import forget_history
from multifr.store.events.interactions import add_interactions
from multifr.store.log.served import Measure, ServedList, new_request_id
from multifr.store.log.writer import ListLog
from multifr.store.rows import Interaction, User
from multifr.store.schema import changes
from multifr.store.store import Store
from multifr.store.training import versions

K = 20
HOURS = 23
BATCHES = 100
CLICKED_SHARE = 0.02
USERS = 2000
TWO, SEVEN = np.repeat([0, 1], [200, 1800]), np.repeat(np.arange(7), [20, 60, 120, 200, 400, 500, 700])


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


class Traffic:
    """Synthetic lists, spread evenly over users, and logged as the service logs its own. `now` is its clock."""

    def __init__(self, size: int, impressions: bool) -> None:
        self.size, self.impressions, self.rng = size, impressions, np.random.default_rng(0)
        self.now = time.time() - HOURS * 3600 - 60
        self.logging_seconds = self.upkeep_seconds = 0.0

    def run(self, store: Store, n_lists: int) -> None:
        self.store, self.log, self.context = store, ListLog(store), Context(store)
        with store.records.read() as connection:
            self.version = versions.activations(connection)[0].version
        for times in np.array_split(self.now + np.linspace(1, HOURS * 3600, n_lists), BATCHES):
            served, self.now = self._lists(times), float(times[-1])
            self.logging_seconds += cpu_seconds(partial(self._log, served))
            add_interactions(store.records, [self._click(one) for one in served[:: round(1 / CLICKED_SHARE)]])
            self.upkeep_seconds += cpu_seconds(partial(catch_up, self.context))
            self.upkeep_seconds += cpu_seconds(lambda: list(tidying_up(self.context)))

    def _lists(self, times: Floats) -> list[ServedList]:
        users = self.rng.integers(self.size, size=len(times)).tolist()
        # Each rank draws from its own part of the catalogue, so no list repeats an item.
        items = (self.rng.random((len(times), K)) ** 3 * (self.size // K)).astype(np.int32) * K + np.arange(K)
        alike = 1, self.version, "fair", 0, "", "model", 0.95, 1.0, self.size
        measure: Measure = "seen" if self.impressions else "served"
        return [
            ServedList(new_request_id(), moment, user, listed, *alike, measure=measure)
            for moment, user, listed in zip(times.tolist(), users, items, strict=True)
        ]

    def _log(self, served: list[ServedList]) -> None:
        for one in served:
            self.log.append(one)
            if self.impressions:
                self.log.append_impressions(one.request_id, one.items)
        self.log.flush()

    def _click(self, served: ServedList) -> Interaction:
        item = served.items[self.rng.integers(K)]
        return Interaction(user_id=str(served.user), item_id=str(item), request_id=served.request_id)


def list_latencies(url: str, size: int, going_on: Callable[[], bool]) -> Floats:
    """In milliseconds, of one request after another."""
    rng, latencies = np.random.default_rng(0), []
    with httpx.Client(base_url=url, trust_env=False) as client:
        while going_on():
            started = time.perf_counter()
            client.get(f"/recommend/{rng.integers(size)}?record=false").raise_for_status()
            latencies.append(1000 * (time.perf_counter() - started))
    return np.array(latencies)


def measure(traffic: Traffic) -> dict[str, float]:
    query = FairnessQuery.model_validate({})
    audit = partial(Question(partial(fairness, query=query), query, traffic.version, exact=True).fill, traffic.context)
    figures = {"audit, CPU s": median(cpu_seconds(audit) for _ in range(3))}
    figures["peak memory here, MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    with running(traffic.store.settings.home, "--no-trainer") as server, ThreadPoolExecutor(1) as pool:
        figures["lists audited"] = server.get("/audit/fairness")["lists"]
        started = time.monotonic()
        # Each differs, or the service would recall its reply.
        audits = pool.submit(lambda: [server.get("/audit/fairness", limit=limit) for limit in (97, 98, 99)])
        busy = list_latencies(server.url, traffic.size, lambda: not audits.done())
        figures["audit over HTTP, s"] = (time.monotonic() - started) / len(audits.result())
        until = time.monotonic() + 5
        idle = list_latencies(server.url, traffic.size, lambda: time.monotonic() < until)
    for state, latencies in (("idle", idle), ("during audits", busy)):
        figures |= {f"/recommend p{p} {state}, ms": np.percentile(latencies, p) for p in (50, 99)}
    return figures | {"load average": os.getloadavg()[0]}


def scale(size: int, n_lists: int, impressions: bool) -> None:
    traffic = Traffic(size, impressions)
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder) / "home"
        install_synthetic(home, size)
        spare_the_collector()
        store = Store.open(Settings(home=home))
        # The lists are backdated, so the shop must seem to have been there all along.
        forget_history(store.records, before=time.time())
        with store.records.write() as records:
            records.execute(changes.update().values(received_at=traffic.now))
            records.execute(last_reading.delete())
        with patch("time.time", lambda: traffic.now):
            groups = [{"gender": "FM"[user % 2], "age": str(user % 7)} for user in range(size)]
            profiles.upsert_users(store.records, [User(user_id=str(n), groups=groups[n]) for n in range(size)])
            traffic.run(store, n_lists)
        with store:
            print(pd.Series(measure(traffic)).to_string(float_format="{:,.2f}".format))
        stored = sum(path.stat().st_size for path in [home / "traffic.db", *home.glob("versions/log/*")])
        print(f"Per list: {1e6 * traffic.logging_seconds / n_lists:.1f} µs in the serving process, ", end="")
        print(f"{1e6 * traffic.upkeep_seconds / n_lists:.0f} µs in the audit's, {stored / n_lists:.0f} bytes on disk")


def with_two_more(codes: Ints, rng: np.random.Generator) -> dict[str, Breakdown]:
    """The attribute `a`, and unrelated ones of two and of seven groups."""
    attributes = {"a": codes, "b": rng.permutation(USERS) % 2, "c": rng.permutation(SEVEN)}
    groupings = {name: Grouping.from_codes("1234567"[: each.max() + 1], each) for name, each in attributes.items()}
    return {name: Breakdown.of(grouping, np.arange(USERS)) for name, grouping in groupings.items()}


def false_alarms(values: Floats, breakdowns: dict[str, Breakdown]) -> tuple[bool, ...]:
    found = compare_attributes(values, breakdowns)
    crossed = {
        a + b: breakdowns[a].crossed(breakdowns[b])
        for a, b in usual_pairs({name: len(breakdown.compared) for name, breakdown in breakdowns.items()})
    }
    everywhere = found | compare_intersections(values, crossed, len(crossed))
    return found["a"].p_uncorrected <= LEVEL, any(each.differs for each in everywhere.values())


def finds(values: Floats, breakdowns: dict[str, Breakdown]) -> tuple[bool, ...]:
    found, beside_a_gap = (
        compare_attributes(values + gap * breakdowns["b"].rows, breakdowns)["a"] for gap in (0, 0.05)
    )
    return found.p_uncorrected <= LEVEL, found.differs, beside_a_gap.differs


def verdicts(folder: Path, simulations: int) -> None:
    """Each user's score is the NDCG@20 of ALS lists on a held-out fifth. Groups are drawn at random from 2,000."""
    train, test = public_data.split(public_data.load(folder).liked, seed=0)
    scores = ndcg(peer_lists(fit_peer(train, 40, 4), train), test)
    rng = np.random.default_rng(0)

    def users() -> Floats:
        return rng.choice(scores, USERS, replace=len(scores) < USERS)

    def uneven() -> Floats:
        """Half of all lists draw feedback, and the first group holds the users who make most requests."""
        lists = np.sort(np.minimum(rng.pareto(0.8, USERS).astype(int) + 1, 100_000))[::-1]
        return users() * rng.binomial(lists, 0.5) / lists

    def planted() -> Floats:
        """Some of the small group's lists miss altogether, as many as lower its mean by 0.05."""
        return users() * ((TWO == 1) | (rng.random(USERS) > 0.05 / scores.mean()))

    def in_proportion() -> Floats:
        return users() * np.where(TWO == 0, 1 - 0.05 / scores.mean(), 1)

    tables = {
        ("Found: alone; beside two attributes without a gap; beside two of which one has a gap", finds): {
            "200 users lower by 0.05 each": (lambda: users() - 0.05 * (TWO == 0), TWO),
            "200 users lower by 0.05 on average, in proportion": (in_proportion, TWO),
            "200 users lower by 0.05 on average, by lists that miss": (planted, TWO),
        },
        ("False alarms: alone; anywhere in an audit of three attributes and their intersections", false_alarms): {
            "2 groups": (users, TWO),
            "7 groups": (users, SEVEN),
            "2 groups, a few users make most requests": (uneven, TWO),
            "7 groups, a few users make most requests": (uneven, SEVEN),
        },
    }
    print(f"Users' NDCG: mean {scores.mean():.3f}, deviation {scores.std():.3f}. {simulations} simulations a row.")
    for (heading, judge), cases in tables.items():
        print(heading)
        for name, (draw, codes) in cases.items():
            alarms = [judge(draw(), with_two_more(codes, rng)) for _ in range(simulations)]
            print(*(f"{rate:6.1%}" for rate in np.mean(alarms, axis=0)), name, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    checks = parser.add_subparsers(dest="check", required=True)
    sizes = checks.add_parser("scale")
    sizes.add_argument("--users", type=int, default=100_000, help="and as many items")
    sizes.add_argument("--lists", type=int, default=10_000_000)
    sizes.add_argument("--impressions", action="store_true", help="report every tile as seen")
    rates = checks.add_parser("verdicts")
    rates.add_argument("folder", type=Path)
    rates.add_argument("--simulations", type=int, default=1000)
    arguments = parser.parse_args()
    if arguments.check == "scale":
        scale(arguments.users, arguments.lists, arguments.impressions)
    else:
        verdicts(arguments.folder, arguments.simulations)


if __name__ == "__main__":
    main()
