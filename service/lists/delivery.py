"""From a drawn list to its reply and its entry in the log."""

import time
from typing import Any

from multifr.audit.log import ListLog, ServedList, new_request_id
from multifr.audit.log.choices import pack_choices
from multifr.data.arrays import GUEST, Floats, Ints
from multifr.fairness.lists import RankedList
from multifr.service.lists.cursors import write_cursor
from multifr.service.lists.drafts import Draft, joined
from multifr.service.live.follower import Live
from multifr.service.live.serving import Serving

Reply = dict[str, Any]


class Delivery:
    def __init__(self, live: Live, list_log: ListLog) -> None:
        self._live, self._list_log = live, list_log
        self.served = {"model": 0, "fold_in": 0, "popular": 0}

    def deliver(self, draft: Draft, ranked: RankedList, serving: Serving) -> Reply:
        order, arm, query = draft.order, draft.arm, draft.query
        request_id = new_request_id()
        self.served[draft.source] += 1
        if query.record:
            self._list_log.append(
                ServedList(
                    request_id=request_id,
                    served_at=time.time(),
                    user=max(query.user, GUEST),
                    items=ranked.items,
                    first_rank=query.first_rank,
                    version=arm.version,
                    policy=order.options.policy,
                    revision=serving.revision,
                    arm=arm.name,
                    source=draft.source,
                    utility_kept=ranked.utility_kept,
                    weight=ranked.weight,
                    known_items=serving.known_items,
                    limits=draft.limits(),
                    stranger=draft.visitor if query.user < 0 else None,
                    placement=query.placement,
                    first_page=draft.first_page,
                    narrowed=ranked.narrowed,
                    choices=pack_choices(ranked.choices, ranked.unfit) if ranked.choices or ranked.unfit else b"",
                )
            )
        items = self.listed(ranked.items, ranked.scores, query.first_rank)
        if ranked.plain_ranks is not None:
            self._explain(items, draft, ranked.items, ranked.plain_ranks)
            if ranked.trial >= 0:
                reasons = items[ranked.items.tolist().index(ranked.trial)]["reasons"]
                reasons["text"] = f"new, and being tried out; {reasons['text']}"
        full, shown = len(items) == query.k, joined(draft.earlier_pages, ranked.items)
        return {
            "request_id": request_id,
            "user_id": order.user_id,
            "model_version": arm.version,
            "policy": order.options.policy,
            "source": draft.source,
            "arm": arm.name or None,
            "placement": order.options.placement,
            "items": items,
            "next_cursor": write_cursor(order.asker, draft.first_page or request_id, shown) if full else None,
        }

    def listed(self, items: Ints, scores: Floats, first_rank: int) -> list[Reply]:
        ids, ranks = self._live.items.of(items), range(first_rank, first_rank + len(items))
        return [
            {"item_id": item_id, "rank": rank, "score": score}
            for item_id, rank, score in zip(ids, ranks, scores.tolist(), strict=True)
        ]

    def _explain(self, listed: list[Reply], draft: Draft, items: Ints, plain_ranks: Ints) -> None:
        ranker, ids = draft.arm.ranker, self._live.items
        reasons = ranker.scorer.reasons(draft.query, ranker.pool, items)
        behind = ranker.because_of(items, draft.query.history.liked)
        for entry, (signal, reason), because_of, plain_rank in zip(
            listed, reasons, behind, plain_ranks.tolist(), strict=True
        ):
            entry["reasons"] = {
                "signal": signal,
                "text": reason.words if reason.item is None else reason.words.format(ids.name(reason.item)),
                "because_of": ids.of(because_of),
                "plain_rank": plain_rank,
                "moved_by_fairness": plain_rank - entry["rank"],
            }
