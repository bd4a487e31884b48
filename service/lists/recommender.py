"""Turns requests for lists into replies, drawing those that arrive together in one batch."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from time import perf_counter

from multifr.data.arrays import NO_ITEMS
from multifr.errors import InvalidInput, MultifrError, NotFound
from multifr.fairness.lists import ListQuery, RankedList
from multifr.fairness.split import MAIN
from multifr.ranking.ranker import Ranker
from multifr.service.lists.placements import Defaults, Options
from multifr.service.lists.request import ListRequest, Reply, joined, listed
from multifr.service.lists.rules import rules_of
from multifr.service.lists.schemas import Selection
from multifr.service.live.follower import Live
from multifr.service.live.serving import Arm, Serving
from multifr.service.pacing import Pacer
from multifr.store.log.served import new_request_id
from multifr.store.log.writer import ListLog

_GATHERING_TURNS, _GATHERING_SECONDS = 3, 0.001


class Recommender:
    """Runs on the event loop, and never yields between reading the live state and answering from it."""

    def __init__(self, live: Live, list_log: ListLog, pacer: Pacer) -> None:
        self._live, self._list_log, self._pacer = live, list_log, pacer
        self.served = {"model": 0, "fold_in": 0, "popular": 0}
        self._defaults = Defaults(live.records.policy)
        self._waiting: list[tuple[ListRequest, asyncio.Future[Reply]]] = []

    def with_defaults(self, options: Options) -> Options:
        """Its placement's, from the policy in force."""
        if options.placement is None:
            return options
        if self._defaults.policy is not self._live.records.policy:
            self._defaults = Defaults(self._live.records.policy)
        return self._defaults.fill(options)

    def one(self, request: ListRequest) -> asyncio.Future[Reply]:
        """Drawn together with the others that arrive within a few turns of the event loop."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._gather, _GATHERING_TURNS, perf_counter() + _GATHERING_SECONDS)
        reply: asyncio.Future[Reply] = loop.create_future()
        self._waiting.append((request, reply))
        return reply

    def many(self, requests: Sequence[ListRequest], copies: dict[str, Ranker] | None = None) -> list[Reply]:
        """A part of a batch. Unless it is recorded, it moves the prices of `copies`, which its parts share by arm."""
        serving = self._live.require_serving()
        for request in requests:
            request.resolve(self._live, serving)
        self._admit(requests)
        return self._draw(serving, requests, None if requests and requests[0].options.record else copies)

    def page(self, rows: Sequence[ListRequest]) -> list[Reply]:
        """One visitor's lists, each without the items of those before it. None is drawn unless all are valid."""
        serving = self._live.require_serving()
        for number, row in enumerate(rows):
            try:
                row.resolve(self._live, serving)
            except InvalidInput as error:
                raise InvalidInput(f"rows[{number}].{error}") from None
        self._admit(rows)
        shown, replies = NO_ITEMS, []
        for row in rows:
            shown = joined(shown, row.earlier_pages)
        for row in rows:
            row.leave_out(shown)
            (ranked,) = row.arm.ranker.rank([row.query])
            replies.append(self._deliver(row, ranked, serving))
            shown = joined(shown, ranked.items)
        return replies

    def similar(self, item_id: str, selection: Selection) -> Reply:
        serving = self._live.require_serving()
        item = self._live.items.key(item_id)
        if item is None:
            raise NotFound(f"There is no item {item_id!r}. Check the id, or add it with POST /items.")
        rules = serving.rule_book.allowed(rules_of(selection)), serving.rule_book.max_per(selection)
        excluded = self._live.items.known(selection.exclude)
        items, scores = serving.arms[MAIN].ranker.similar(item, selection.k, excluded, *rules)
        return {
            "item_id": item_id,
            "model_version": serving.version,
            "items": listed(self._live.items, items, scores, 1),
        }

    def _admit(self, requests: Sequence[ListRequest]) -> None:
        names = (each.query.placement for each in requests if each.query.record)
        self._list_log.placements.admit(*names, reserved=self._defaults.named)

    def _gather(self, turns: int, deadline: float) -> None:
        """A request takes four turns to pass, so under load there would be four small batches for each large one.

        An idle loop's turns take microseconds. A busy one's are not waited for.
        """
        if turns and 2 * len(self._waiting) <= self._pacer.per_turn and perf_counter() < deadline:
            asyncio.get_running_loop().call_soon(self._gather, turns - 1, deadline)
            return
        waiting, self._waiting = [(request, reply) for request, reply in self._waiting if not reply.done()], []
        with self._pacer.timing(len(waiting)):
            self._serve(waiting)

    def _serve(self, waiting: Sequence[tuple[ListRequest, asyncio.Future[Reply]]]) -> None:
        requests, replies = [], []
        try:
            serving = self._live.require_serving()
            for request, reply in waiting:
                try:
                    request.resolve(self._live, serving)
                    if request.query.placement:
                        self._admit([request])
                except MultifrError as error:
                    reply.set_exception(error)
                else:
                    requests.append(request)
                    replies.append(reply)
            for reply, result in zip(replies, self._draw(serving, requests), strict=True):
                reply.set_result(result)
        except Exception as error:
            for _, reply in waiting:
                if not reply.done():
                    reply.set_exception(error)

    def _draw(
        self, serving: Serving, requests: Sequence[ListRequest], copies: dict[str, Ranker] | None = None
    ) -> list[Reply]:
        by_arm: defaultdict[Arm, list[ListQuery]] = defaultdict(list)
        for each in requests:
            by_arm[each.arm].append(each.query)
        ranked = {}
        for arm, queries in by_arm.items():
            ranker = arm.ranker
            if copies is not None:
                ranker = copies[arm.name] = ranker.on_copies(copies.get(arm.name))
            ranked[arm] = iter(ranker.rank(queries))
        return [self._deliver(each, next(ranked[each.arm]), serving) for each in requests]

    def _deliver(self, request: ListRequest, ranked: RankedList, serving: Serving) -> Reply:
        request_id = new_request_id()
        self.served[request.source] += 1
        if request.query.record:
            self._list_log.append(request.log_entry(request_id, ranked, serving))
        return request.reply(request_id, ranked, self._live.items)
