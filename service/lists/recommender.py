"""Turns requests for lists into replies, drawing those that arrive together in one batch."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from multifr.audit.log import Limits, ListLog, ServedList, new_request_id
from multifr.audit.log.choices import pack_choices
from multifr.data.arrays import GUEST, NO_ITEMS, Floats, Ints, Mask
from multifr.errors import MultifrError, NotFound
from multifr.fairness.lists import RankedList, group_label
from multifr.ranking.ranker import ListQuery
from multifr.scoring.history import History
from multifr.service.lists.cursors import read_cursor, write_cursor
from multifr.service.lists.schemas import ListOptions, Selection
from multifr.service.live.follower import Live
from multifr.service.live.serving import NO_ARM, Arm, Serving
from multifr.service.pacing import Pacer

Reply = dict[str, Any]

# Leaving out the few items on a page still leaves a list its choice.
_NARROWING_EXCLUSIONS = 50
_OPEN = {repeats: Limits((), NO_ITEMS, False, repeats).pack() for repeats in (False, True)} | {None: b""}


@dataclass(slots=True)
class Order:
    """A guest has a `history` in place of a `user_id`."""

    user_id: str | None
    options: ListOptions
    history: Sequence[str] = ()
    candidates: Sequence[str] | None = None


@dataclass(slots=True)
class _Draft:
    order: Order
    arm: Arm
    query: ListQuery
    source: str
    earlier_pages: Ints
    limits: bytes
    first_page: str | None


class Recommender:
    """Runs on the event loop, and never yields between reading the live state and answering from it."""

    def __init__(self, live: Live, list_log: ListLog, pacer: Pacer) -> None:
        self._live, self._list_log, self._pacer = live, list_log, pacer
        self._counted: Mask | None = None
        self._known_items = 0
        self.served = {"model": 0, "fold_in": 0, "popular": 0}
        self._waiting: list[tuple[Order, asyncio.Future[Reply]]] = []

    def one(self, order: Order) -> asyncio.Future[Reply]:
        """Waits only for the other requests that this turn of the event loop has already read."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._take_turn)
        reply: asyncio.Future[Reply] = loop.create_future()
        self._waiting.append((order, reply))
        return reply

    def many(self, orders: Sequence[Order]) -> list[Reply]:
        serving = self._live.require_serving()
        return self._draw(serving, [self._draft(serving, order) for order in orders])

    def similar(self, item_id: str, selection: Selection) -> Reply:
        serving = self._live.require_serving()
        item = self._live.items.keys.get(item_id)
        if item is None:
            raise NotFound(f"There is no item {item_id!r}. Check the id, or add it with POST /items.")
        allowed = serving.allowed_by(tuple(selection.filter)) if selection.filter else None
        excluded = self._live.items.known(selection.exclude)
        items, scores = serving.arms[NO_ARM].ranker.similar(item, selection.k, excluded, allowed)
        return {"item_id": item_id, "model_version": serving.version, "items": self._listed(items, scores, 1)}

    def _take_turn(self) -> None:
        waiting, self._waiting = [(order, reply) for order, reply in self._waiting if not reply.done()], []
        with self._pacer.timing(len(waiting)):
            self._serve(waiting)

    def _serve(self, waiting: Sequence[tuple[Order, asyncio.Future[Reply]]]) -> None:
        drafts, replies = [], []
        try:
            serving = self._live.require_serving()
            for order, reply in waiting:
                try:
                    drafts.append(self._draft(serving, order))
                    replies.append(reply)
                except MultifrError as error:
                    reply.set_exception(error)
            for reply, result in zip(replies, self._draw(serving, drafts), strict=True):
                reply.set_result(result)
        except Exception as error:
            for _, reply in waiting:
                if not reply.done():
                    reply.set_exception(error)

    def _draft(self, serving: Serving, order: Order) -> _Draft:
        live, options = self._live, order.options
        arm = serving.arm_of(order.user_id)
        scorer = arm.ranker.scorer
        if order.user_id is None:
            user, history = GUEST, History.of_guest(np.unique(live.items.known(order.history)), scorer.now)
        else:
            user = _key_of(order.user_id, live)
            history = scorer.histories.of(max(user, GUEST))
        first_page, earlier = None, NO_ITEMS
        if options.cursor:
            first_page, earlier = read_cursor(order.user_id, options.cursor, len(serving.catalogue.available))
        query = ListQuery(
            history,
            options.k,
            repeats=arm.ranker.repeats if options.repeats == "auto" else options.repeats == "only",
            excluded=_joined(earlier, live.items.known(options.exclude)) if options.exclude else earlier,
            allowed=serving.allowed_by(tuple(options.filter)) if options.filter else None,
            candidates=None if order.candidates is None else live.items.known(order.candidates),
            user=user,
            fair=options.policy == "fair",
            record=options.record,
            first_rank=len(earlier) + 1,
            consumer_group=group_label(arm.consumer_groups, user),
            seed=options.seed,
            explain=options.explain,
        )
        if options.repeats == "only":
            query.candidates = (
                history.chosen if query.candidates is None else np.intersect1d(query.candidates, history.chosen)
            )
        query.narrowed = (
            query.allowed is not None or query.candidates is not None or len(options.exclude) > _NARROWING_EXCLUSIONS
        )
        trained = history if history.trained is None else history.trained
        source = "popular" if not len(history.liked) else "model" if user >= 0 and len(trained.liked) else "fold_in"
        return _Draft(order, arm, query, source, earlier, _limits(order, query, arm), first_page)

    def _draw(self, serving: Serving, drafts: Sequence[_Draft]) -> list[Reply]:
        by_arm: defaultdict[Arm, list[ListQuery]] = defaultdict(list)
        for draft in drafts:
            by_arm[draft.arm].append(draft.query)
        ranked = {arm: iter(arm.ranker.rank(queries)) for arm, queries in by_arm.items()}
        now, available = time.time(), serving.catalogue.available
        if available is not self._counted:
            # Not its length: an import that is still running has taken keys for items that do not exist yet.
            self._counted, self._known_items = available, len(available) - int(available[::-1].argmax())
        return [self._deliver(draft, next(ranked[draft.arm]), serving.revision, now) for draft in drafts]

    def _deliver(self, draft: _Draft, ranked: RankedList, revision: int, now: float) -> Reply:
        order, arm, query = draft.order, draft.arm, draft.query
        request_id = new_request_id()
        self.served[draft.source] += 1
        if query.record:
            self._list_log.append(
                ServedList(
                    request_id=request_id,
                    served_at=now,
                    user=max(query.user, GUEST),
                    items=ranked.items,
                    first_rank=query.first_rank,
                    version=arm.version,
                    policy=order.options.policy,
                    revision=revision,
                    arm=arm.name,
                    source=draft.source,
                    utility_kept=ranked.utility_kept,
                    weight=ranked.weight,
                    known_items=self._known_items,
                    limits=draft.limits,
                    stranger=order.user_id if query.user < 0 else None,
                    first_page=draft.first_page,
                    narrowed=ranked.narrowed,
                    choices=pack_choices(ranked.choices) if ranked.choices else b"",
                )
            )
        items = self._listed(ranked.items, ranked.scores, query.first_rank)
        if ranked.plain_ranks is not None:
            self._explain(items, draft, ranked.items, ranked.plain_ranks)
        full, shown = len(items) == query.k, _joined(draft.earlier_pages, ranked.items)
        return {
            "request_id": request_id,
            "user_id": order.user_id,
            "model_version": arm.version,
            "policy": order.options.policy,
            "source": draft.source,
            "arm": arm.name or None,
            "items": items,
            "next_cursor": write_cursor(order.user_id, draft.first_page or request_id, shown) if full else None,
        }

    def _listed(self, items: Ints, scores: Floats, first_rank: int) -> list[Reply]:
        ids, ranks = self._live.items.by_key, range(first_rank, first_rank + len(items))
        return [
            {"item_id": ids[item], "rank": rank, "score": score}
            for item, rank, score in zip(items.tolist(), ranks, scores.tolist(), strict=True)
        ]

    def _explain(self, listed: list[Reply], draft: _Draft, items: Ints, plain_ranks: Ints) -> None:
        ranker, ids = draft.arm.ranker, self._live.items.by_key
        reasons = ranker.scorer.reasons(draft.query, ranker.pool, items)
        behind = ranker.because_of(items, draft.query.history.liked)
        for entry, (signal, reason), because_of, plain_rank in zip(
            listed, reasons, behind, plain_ranks.tolist(), strict=True
        ):
            entry["reasons"] = {
                "signal": signal,
                "text": reason.words if reason.item is None else reason.words.format(ids[reason.item]),
                "because_of": [ids[item] for item in because_of],
                "plain_rank": plain_rank,
                "moved_by_fairness": plain_rank - entry["rank"],
            }


def _limits(order: Order, query: ListQuery, arm: Arm) -> bytes:
    """They decide which feedback counts, and a guest's list gets none."""
    if not query.record or order.user_id is None:
        return b""
    filters = order.options.filter
    repeats = None if query.repeats == bool(arm.policy.allow_repeats) else query.repeats
    if query.candidates is not None:
        return Limits(filters, np.setdiff1d(query.candidates, query.excluded), True, repeats).pack()
    if filters or len(query.excluded):
        return Limits(filters, query.excluded, False, repeats).pack()
    return _OPEN[repeats]


def _key_of(user_id: str, live: Live) -> int:
    """An id that has no key yet gets a negative one, so that the ledger can cap a busy stranger too."""
    key = live.users.keys.get(user_id)
    return GUEST - 1 - (live.pseudonyms.of(user_id) & 0x3FFFFFFF) if key is None else key


def _joined(first: Ints, second: Ints) -> Ints:
    return np.concatenate([first, second]) if len(first) and len(second) else first if len(first) else second
