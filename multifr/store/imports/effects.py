"""What an import will change or has changed, in figures and in words."""

from collections.abc import Iterator
from dataclasses import dataclass

from multifr.errors import Conflict
from multifr.store.undo.history import counted


@dataclass(frozen=True)
class ImportEffects:
    """Each row of interactions is new, a `repeated` one, one `repeating_an_id`, or an erased user's.

    Each user or item that a file of them lists is new, changed, unchanged or unknown. The `retired` items go off sale.
    """

    new_interactions: int
    repeated_interactions: int
    corrected_interactions: int
    completed_interactions: int
    rows_repeating_an_id: int
    rows_of_erased_users: int
    rows_repeating_a_member: int
    new_users: int
    changed_users: int
    unchanged_users: int
    unknown_users: int
    new_items: int
    changed_items: int
    unchanged_items: int
    unknown_items: int
    retired_items: int
    items_back_on_sale: int
    items_on_sale_before: int
    needs_confirmation: bool

    def in_words(self, kind: str, *, is_done: bool) -> Iterator[str]:
        counts = {
            "new interaction": (self.new_interactions, kind == "interactions"),
            "new user": (self.new_users, kind != "items"),
            "changed user": (self.changed_users, kind == "users"),
            "new item": (self.new_items, kind != "users"),
            "changed item": (self.changed_items, kind == "items"),
        }
        stored = ", ".join(counted(count, name) for name, (count, always) in counts.items() if count or always)
        yield f"{'Stored' if is_done else 'This will store'} {stored}."
        be, go, come = ("{were}", "went", "came") if is_done else ("will be", "will go", "will come")
        if self.items_on_sale_before and (self.retired_items or kind == "items"):
            yield f"{self.retired_items:,} of the {counted(self.items_on_sale_before, 'item')} on sale {go} off sale."
        for count, noun, words in (
            (self.items_back_on_sale, "item", f"{come} back on sale."),
            (self.repeated_interactions, "row", "{were} stored already, and will not count twice."),
            (self.corrected_interactions, "row", f"stored earlier {be} corrected. Train again."),
            (self.completed_interactions, "row", f"stored earlier {be} given missing fields. Train again."),
            (self.rows_repeating_an_id, "row", f"{be} left out: an earlier row of the file has the same event id."),
            (self.rows_of_erased_users, "row", f"{be} left out: the user was erased."),
            (self.rows_repeating_a_member, "row", f"{be} merged with an earlier row that has the same id."),
            (self.unchanged_users, "user", "{were} stored already, with nothing to change."),
            (self.unchanged_items, "item", "{were} stored already, with nothing to change."),
            (self.unknown_users, "user", f"{be} left out by --only-known."),
            (self.unknown_items, "item", f"{be} left out by --only-known."),
        ):
            if count:
                yield f"{counted(count, noun)} {words.format(were='was' if count == 1 else 'were')}"


@dataclass(frozen=True)
class Stored(ImportEffects):
    """The available, unchosen and left-out items are all there are afterwards."""

    import_id: str
    available_items: int
    unchosen_items: int
    left_out_items: int
    has_interactions: bool

    def in_words(self, kind: str, *, is_done: bool = True) -> Iterator[str]:
        yield from super().in_words(kind, is_done=is_done)
        if self.left_out_items and kind != "users":
            yield (
                f"Lists hold only your catalogue, and leave out {self.left_out_items:,} ids that only events name. "
                "To list them, import them as items, or set the policy's catalogue_only to false."
            )
        if self.unchosen_items and kind != "users":
            yield (
                f"Nobody has chosen {self.unchosen_items:,} of the {self.available_items:,} available items. "
                "Fair lists promote such items, so mark dead stock with --available-col, or import with --only-known."
            )
        users, items = self.changed_users + self.unchanged_users, self.changed_items + self.unchanged_items
        new, known = (self.new_users, users) if kind == "users" else (self.new_items, items)
        if kind != "interactions" and new and not known and self.has_interactions:
            yield f"None of these {kind} has an interaction. Check that the id column is the one that interactions use."


class NeedsConfirmation(Conflict):
    def __init__(self, effects: ImportEffects) -> None:
        self.question = (
            f"This file would take {effects.retired_items:,} of the {effects.items_on_sale_before:,} items off sale."
        )
        super().__init__(f"{self.question} Nothing was stored. If it is your whole catalogue, confirm with --yes.")
