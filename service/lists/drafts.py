"""From what a caller asks to what the ranker is asked. Whatever is wrong with a request shows here, before any draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from multifr.audit.log import Limits
from multifr.data.arrays import GUEST, NO_ITEMS, Ints
from multifr.data.rules import NO_RULES, Rules
from multifr.fairness.lists import group_label
from multifr.ranking.ranker import ListQuery
from multifr.scoring.history import History
from multifr.service.lists.cursors import read_cursor
from multifr.service.lists.rules import rules_of
from multifr.service.lists.schemas import ListOptions
from multifr.service.live.follower import Live
from multifr.service.live.serving import Arm, Serving
from multifr.store.users.guests import guest_id

# Leaving out the few items on a page keeps a list open, though it may take away its choice on a target.
_NARROWING_EXCLUSIONS = 50


@dataclass(slots=True)
class Order:
    """A guest has a `session_id` or a `history` in place of a `user_id`."""

    user_id: str | None
    options: ListOptions
    history: Sequence[str] = ()
    candidates: Sequence[str] | None = None
    session_id: str | None = None

    @property
    def asker(self) -> str | None:
        """Whose cursor it is. A session's stays good when the guest logs in."""
        return self.user_id or (self.session_id and guest_id(self.session_id))


@dataclass(slots=True)
class Draft:
    """`visitor` is the id under which the asker's events are stored. No reply may tell whose a session is."""

    order: Order
    visitor: str | None
    arm: Arm
    query: ListQuery
    rules: Rules
    source: str
    earlier_pages: Ints
    first_page: str | None

    def leave_out(self, items: Ints) -> None:
        """Unlike a caller's exclusions, these never make the list a narrowed one."""
        self.query.excluded = joined(self.query.excluded, items)
        self.withhold(items)

    def withhold(self, items: Ints) -> None:
        """Its own earlier pages took no choice from the list: they are part of it."""
        if len(self.earlier_pages):
            items = np.setdiff1d(items, self.earlier_pages)
        if len(items):
            self.query.withheld = items if self.query.withheld is None else joined(self.query.withheld, items)

    def limits(self) -> bytes:
        """They decide which feedback counts, and a list for nobody in particular gets none."""
        query = self.query
        if self.visitor is None:
            return b""
        repeats = None if query.repeats == bool(self.arm.policy.allow_repeats) else query.repeats
        excluded = joined(query.excluded, query.context)
        if query.candidates is not None:
            return Limits(self.rules, np.setdiff1d(query.candidates, excluded), True, repeats).pack()
        if len(excluded):
            return Limits(self.rules, excluded, False, repeats).pack()
        return _packed(self.rules, repeats)


@lru_cache(64)
def _packed(rules: Rules, repeats: bool | None) -> bytes:
    return b"" if rules is NO_RULES and repeats is None else Limits(rules, NO_ITEMS, False, repeats).pack()


def draft(order: Order, live: Live, serving: Serving) -> Draft:
    options, visitor, user = order.options, order.user_id, None
    if visitor:
        user = live.users.key(visitor)
    elif order.session_id:
        visitor, user = live.sessions.owner(order.session_id)
    arm = serving.arm_of(visitor)
    scorer, rule_book = arm.ranker.scorer, serving.rule_book
    if visitor is None:
        user, history = GUEST, History.of_guest(np.unique(live.items.known(order.history)), scorer.now)
    else:
        user = _stand_in_key(visitor, live) if user is None else user
        history = scorer.histories.of(max(user, GUEST))
    first_page, earlier, rules, max_per = None, NO_ITEMS, rules_of(options), rule_book.max_per(options)
    if options.cursor:
        first_page, earlier = read_cursor(order.asker, options.cursor, len(serving.catalogue.available))
        max_per = max_per and max_per.after(earlier)
    query = ListQuery(
        history,
        options.k,
        repeats=arm.ranker.repeats if options.repeats == "auto" else options.repeats == "only",
        excluded=joined(earlier, live.items.known(options.exclude)) if options.exclude else earlier,
        allowed=rule_book.allowed(rules),
        candidates=None if order.candidates is None else live.items.known(order.candidates),
        context=live.items.known(options.context) if options.context else NO_ITEMS,
        user=user,
        fair=options.policy == "fair",
        record=options.record,
        first_rank=len(earlier) + 1,
        max_per=max_per,
        consumer_group=group_label(arm.consumer_groups, user),
        seed=options.seed,
        explain=options.explain,
        placement=options.placement or "",
    )
    if options.repeats == "only":
        query.candidates = (
            history.chosen if query.candidates is None else np.intersect1d(query.candidates, history.chosen)
        )
    query.narrowed = (
        query.allowed is not None
        or query.candidates is not None
        or max_per is not None
        or len(options.exclude) > _NARROWING_EXCLUSIONS
    )
    trained = history if history.trained is None else history.trained
    source = "popular" if not len(history.liked) else "model" if user >= 0 and len(trained.liked) else "fold_in"
    drafted = Draft(order, visitor, arm, query, rules, source, earlier, first_page)
    if options.exclude or options.context:
        drafted.withhold(joined(query.excluded, query.context))
    return drafted


def _stand_in_key(visitor: str, live: Live) -> int:
    """An id that has no key yet gets a negative one, so that the ledger can cap a busy stranger too."""
    return GUEST - 1 - (live.pseudonyms.of(visitor) & 0x3FFFFFFF)


def joined(first: Ints, second: Ints) -> Ints:
    return np.concatenate([first, second]) if len(first) and len(second) else first if len(first) else second
