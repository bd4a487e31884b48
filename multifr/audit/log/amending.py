"""Feedback follows its stored events when these change, as when revenue is added or a purchase is cancelled.

The change log names only the user, so their feedback is compared with their events. Where they differ, the item's
feedback is withdrawn and noted anew.
"""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import ColumnElement, delete, select

from multifr.audit.log.attribution import withdraw
from multifr.audit.log.context import Context
from multifr.audit.log.following import EVENTS, may_be_feedback, note_feedback, oldest_feedback, times_received
from multifr.audit.log.turn import Progress, Turn
from multifr.store.audit.list_tables import feedback
from multifr.store.changelog import visible
from multifr.store.database import in_chunks
from multifr.store.schema import changes, interactions, rewritten_users, users

_USERS_PER_TURN = 500
_EVENT = interactions.c


class Amendments:
    """Goes before the `Follower` of the same position, which passes these changes for good."""

    def __init__(self, context: Context, upto: int) -> None:
        self._context, self._upto = context, upto
        self._left: list[Sequence[int]] | None = None

    def step(self, turn: Turn) -> bool:
        if turn.progress.first_served_at is None or turn.progress.position >= self._upto:
            return False
        if self._left is None:
            # Not guests who have expired: their events are gone, but did happen.
            rewritten = select(users.c.key).join(rewritten_users, rewritten_users.c.user_key == users.c.key)
            rewritten = rewritten.where(rewritten_users.c.position.between(turn.progress.position + 1, self._upto))
            with turn.store.records.read() as records:
                self._left = list(in_chunks(records.scalars(rewritten).all(), _USERS_PER_TURN))
        # A turn may lose to another, so users are done with only once nothing differs.
        if self._left and not self._amend(turn, self._left[-1]):
            self._left.pop()
        return bool(self._left)

    def _amend(self, turn: Turn, keys: Sequence[int]) -> bool:
        since = oldest_feedback(turn.progress)
        noted = turn.traffic.execute(select(feedback).where(feedback.c.visitor.in_(keys))).all()
        theirs = EVENTS.where(_EVENT.user_key.in_(keys), may_be_feedback(since), _followed(turn.progress))
        with turn.store.records.read() as records:
            events = records.execute(theirs).all()
            received = times_received(records, {event.batch for event in events})
            events = [event for event in events if received[event.batch] >= since]
            had = Counter((row.visitor, row.item, row.request_id, row.revenue) for row in noted)
            has = Counter((event.user_key, event.item_key, event.request_id, event.revenue) for event in events)
            if not (pairs := {each[:2] for each in (had - has) + (has - had)}):
                return False
            outdated = [row for row in noted if (row.visitor, row.item) in pairs]
            withdraw(turn, self._context, outdated)
            for chunk in in_chunks([row.id for row in outdated]):
                turn.write(delete(feedback).where(feedback.c.id.in_(chunk)))
            note_feedback(turn, records, [event for event in events if (event.user_key, event.item_key) in pairs])
        return True


def _followed(progress: Progress) -> ColumnElement[bool]:
    later = select(changes.c.batch).where(changes.c.position > progress.position)
    next_batch = later.order_by(changes.c.position).limit(1).scalar_subquery()
    # Adding zero keeps the planner on the index of users.
    batch = _EVENT.batch + 0
    return visible(interactions) & (
        batch.not_in(later) | (batch == next_batch) & (_EVENT.user_key < progress.next_user)
    )
