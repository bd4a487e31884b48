"""One request for a list: what it asks of the ranker, its entry in the log, and its reply."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from multifr.data.arrays import GUEST, NO_ITEMS, Floats, Ints
from multifr.data.rules import NO_RULES, Rules
from multifr.fairness.lists import ListQuery, RankedList, group_label
from multifr.fairness.policy import Promotion
from multifr.scoring.history import History
from multifr.service.lists.cursors import read_cursor, write_cursor
from multifr.service.lists.rules import rules_of
from multifr.service.lists.schemas import ListOptions
from multifr.service.lists.search import Hits
from multifr.service.live.follower import Live
from multifr.service.live.ids import ItemIds, stand_in_key
from multifr.service.live.serving import Arm, Serving
from multifr.store.log.served import Limits, ServedList
from multifr.store.users.guests import guest_id

Reply = dict[str, Any]

# Leaving out the few items on a page keeps a list open, though it may take away its choice on a target.
_NARROWING_EXCLUSIONS = 50
_CLAIM_OF_TASTE = re.compile("^[^;]*this user[^;]*")


@dataclass(slots=True)
class ListRequest:
    """A guest has a `session_id` or a `history` in place of a `user_id`. `resolve` fills in the other fields."""

    user_id: str | None
    options: ListOptions
    history: Sequence[str] = ()
    candidates: Sequence[str] | None = None
    session_id: str | None = None
    hits: Hits | None = None

    # The id under which the asker's events are stored. No reply may tell whose a session is.
    visitor: str | None = field(init=False)
    arm: Arm = field(init=False)
    query: ListQuery = field(init=False)
    rules: Rules = field(init=False)
    source: str = field(init=False)
    first_page: str | None = field(init=False)
    earlier_pages: Ints = field(init=False)

    def resolve(self, live: Live, serving: Serving) -> None:
        """Turns ids and options into a query. Whatever is wrong with the request shows here, before any draw."""
        options, rule_book, placement = self.options, serving.rule_book, self.options.placement or ""
        user, history = self._identify(live, serving)
        if not (personal := options.personalise and user not in live.records.unprofiled):
            history = self.arm.ranker.scorer.histories.of(GUEST)
        self.rules, max_per = rules_of(options), rule_book.max_per(options)
        self.first_page, earlier, unknown = None, NO_ITEMS, 0
        if options.cursor:
            n_items = len(serving.catalogue.available)
            self.first_page, earlier, unknown = read_cursor(self._asker, options.cursor, n_items)
            max_per = max_per and max_per.after(earlier)
        self.earlier_pages = earlier
        self.query = query = ListQuery(
            history,
            options.k,
            repeats=self.arm.ranker.repeats if options.repeats == "auto" else options.repeats == "only",
            excluded=joined(earlier, live.items.known(options.exclude)) if options.exclude else earlier,
            allowed=rule_book.allowed(self.rules),
            candidates=None if self.candidates is None else live.items.known(self.candidates),
            context=live.items.known(options.context) if options.context else NO_ITEMS,
            # A row "Buy again" is there to stay the same.
            seen=None if options.repeats == "only" or not personal else live.seen.of(user, time.time()),
            user=user,
            fair=options.policy == "fair",
            record=options.record,
            first_rank=len(earlier) + 1,
            max_per=max_per,
            consumer_group=group_label(self.arm.consumer_groups, user if personal else GUEST),
            seed=options.seed,
            explain=options.explain,
            placement=placement,
            attention=live.impressions.in_force(placement, serving.policy),
        )
        if options.repeats == "only":
            query.candidates = (
                history.chosen if query.candidates is None else np.intersect1d(query.candidates, history.chosen)
            )
        if self.hits:
            self.hits.narrow(query, options, live.items, self.arm.ranker.pool, unknown)
        query.narrowed = (
            query.allowed is not None
            or query.candidates is not None
            or max_per is not None
            or len(options.exclude) > _NARROWING_EXCLUSIONS
        )
        trained = history if history.trained is None else history.trained
        self.source = (
            "popular" if not len(history.liked) else "model" if user >= 0 and len(trained.liked) else "fold_in"
        )
        if options.exclude or options.context:
            self._withhold(joined(query.excluded, query.context))

    def leave_out(self, items: Ints) -> None:
        """Unlike a caller's exclusions, these never make the list a narrowed one."""
        self.query.excluded = joined(self.query.excluded, items)
        self._withhold(items)

    def log_entry(self, request_id: str, ranked: RankedList, serving: Serving) -> ServedList:
        query = self.query
        return ServedList(
            request_id=request_id,
            served_at=time.time(),
            user=max(query.user, GUEST),
            items=ranked.items,
            first_rank=query.first_rank,
            version=self.arm.version,
            policy=self.options.policy,
            revision=serving.revision,
            arm=self.arm.name,
            source=self.source,
            utility_kept=ranked.utility_kept,
            weight=ranked.weight,
            known_items=serving.known_items,
            limits=self._limits(),
            stranger=self.visitor if query.user < 0 else None,
            placement=query.placement,
            first_page=self.first_page,
            narrowed=ranked.narrowed,
            choices=ranked.choices,
            unfit=ranked.unfit,
            measure="seen" if query.attention else "served",
            newcomer=query.newcomer,
        )

    def reply(self, request_id: str, ranked: RankedList, ids: ItemIds) -> Reply:
        items = listed(ids, ranked.items, ranked.scores, self.query.first_rank)
        if ranked.plain_ranks is not None:
            self._explain(items, ranked, ranked.plain_ranks, ids)
        shown = joined(self.earlier_pages, ranked.items)
        if self.hits:
            shown = joined(shown, self.hits.complete(items, ranked, self.query))
        full = len(items) == self.options.k
        return {
            "request_id": request_id,
            "user_id": self.user_id,
            "model_version": self.arm.version,
            "policy": self.options.policy,
            "source": self.source,
            "arm": self.arm.name or None,
            "placement": self.options.placement,
            "items": items,
            "next_cursor": write_cursor(self._asker, self.first_page or request_id, shown) if full else None,
        }

    @property
    def _asker(self) -> str | None:
        """Whose cursor it is. A session's stays good when the guest logs in."""
        return self.user_id or (self.session_id and guest_id(self.session_id))

    def _identify(self, live: Live, serving: Serving) -> tuple[int, History]:
        visitor, user = self.user_id, None
        if visitor:
            user = live.users.key(visitor)
        elif self.session_id:
            visitor, user = live.sessions.owner(self.session_id)
        self.visitor, self.arm = visitor, serving.arm_of(visitor)
        scorer = self.arm.ranker.scorer
        if visitor is None:
            return GUEST, History.of_guest(np.unique(live.items.known(self.history)), scorer.now)
        if user is None:
            user = stand_in_key(live.pseudonyms.of(visitor))
        return user, scorer.histories.of(max(user, GUEST))

    def _withhold(self, items: Ints) -> None:
        """Its own earlier pages took no choice from the list: they are part of it."""
        if len(self.earlier_pages):
            items = np.setdiff1d(items, self.earlier_pages)
        if len(items):
            self.query.withheld = items if self.query.withheld is None else joined(self.query.withheld, items)

    def _limits(self) -> bytes:
        """They decide which feedback counts, and a list for nobody in particular gets none."""
        query = self.query
        if self.visitor is None:
            return b""
        again = query.repeats or self.hits is not None
        repeats = None if again == bool(self.arm.policy.allow_repeats) else again
        excluded = joined(query.excluded, query.context)
        if query.candidates is not None:
            return Limits(self.rules, np.setdiff1d(query.candidates, excluded), True, repeats).pack()
        if len(excluded):
            return Limits(self.rules, excluded, False, repeats).pack()
        return _packed(self.rules, repeats)

    def _explain(self, entries: list[Reply], ranked: RankedList, plain_ranks: Ints, ids: ItemIds) -> None:
        ranker, items = self.arm.ranker, ranked.items
        reasons = ranker.scorer.reasons(self.query, ranker.pool, items)
        behind = ranker.because_of(items, self.query.history.liked)
        for entry, item, (signal, reason), because_of, plain_rank in zip(
            entries, items.tolist(), reasons, behind, plain_ranks.tolist(), strict=True
        ):
            text = reason.words if reason.item is None else reason.words.format(ids.name(reason.item))
            if self.source == "popular" and not len(self.query.context):
                text = _CLAIM_OF_TASTE.sub("a likely first choice for anybody", text)
            entry["reasons"] = {
                "signal": signal,
                "text": f"new, and being tried out; {text}" if item == ranked.trial else text,
                "because_of": ids.of(because_of),
                "plain_rank": plain_rank,
                "moved_by_fairness": plain_rank - entry["rank"],
            }
            if promotions := ranked.promotions.get(item):
                acts = (f"{_act(each)} by the promotion “{each.name}”" for each in promotions)
                text = "; ".join([*acts, entry["reasons"]["text"]])
                entry["reasons"] |= {"text": text, "promotions": [each.name for each in promotions]}


def _act(promotion: Promotion) -> str:
    return "pinned" if promotion.boost is None else "boosted" if promotion.boost >= 1 else "demoted"


def listed(ids: ItemIds, items: Ints, scores: Floats, first_rank: int) -> list[Reply]:
    ranks = range(first_rank, first_rank + len(items))
    return [
        {"item_id": item_id, "rank": rank, "score": score}
        for item_id, rank, score in zip(ids.of(items), ranks, scores.tolist(), strict=True)
    ]


@lru_cache(64)
def _packed(rules: Rules, repeats: bool | None) -> bytes:
    return b"" if rules is NO_RULES and repeats is None else Limits(rules, NO_ITEMS, False, repeats).pack()


def joined(first: Ints, second: Ints) -> Ints:
    return np.concatenate([first, second]) if len(first) and len(second) else first if len(first) else second
