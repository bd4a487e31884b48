"""Imports that are large for the memory that they have."""

import pytest

from multifr.errors import Unavailable
from multifr.store.imports import events
from multifr.store.imports import workspace as spaces

USERS, ROWS = 400_000, 800_000


@pytest.mark.slow
def test_events_are_sorted_in_less_memory_than_they_and_their_ids_take(monkeypatch):
    monkeypatch.setattr(spaces, "_LEAST_MEMORY", 44_000_000)
    with spaces.open_workspace() as workspace:
        workspace.run(f"""
            INSERT INTO events (user_id, item_id, timestamp)
                SELECT 'u' || n * 7919 % {USERS}, 'i' || n % 999, n FROM range({ROWS}) AS t(n);
            CREATE TABLE keys AS SELECT 'user' AS side, 'u' || n AS id, n::INT AS key FROM range({USERS}) AS t(n)
                UNION ALL SELECT 'item', 'i' || n, n::INT FROM range(999) AS t(n)""")
        users = [user for chunk in events._sorted_events(workspace) for user in chunk["user_key"].tolist()]
    assert users == [user for user in range(USERS) for _ in range(2)]


@pytest.mark.parametrize(("share", "gigabytes"), [(0.5, 1.3), (1e-9, 0.9)])
def test_memory_grows_with_rows_and_members_up_to_a_share_of_the_machines(monkeypatch, share, gigabytes):
    monkeypatch.setattr(spaces, "_MEMORY_PER_ROW", 10**8)
    monkeypatch.setattr(spaces, "_MOST_OF_ALL_MEMORY", share)
    with spaces.open_workspace() as workspace:
        workspace.append("members", {"id": ["a", "b"]})
        workspace.make_room_for(400_000)
        limit = workspace.number("SELECT parse_formatted_bytes(current_setting('memory_limit'))")
    assert limit / 1e9 == pytest.approx(gigabytes, abs=0.11)


@pytest.mark.parametrize(
    ("query", "remedy"),
    [
        ("SELECT list(n) FROM range(10000000) AS t(n)", "out of memory.*Split the file"),
        (
            "SET max_temp_directory_size = '1MB'; CREATE TABLE t AS SELECT hash(n) FROM range(10000000) AS t(n)",
            "TMPDIR",
        ),
    ],
)
def test_the_message_tells_memory_from_disk(monkeypatch, query, remedy):
    monkeypatch.setattr(spaces, "_LEAST_MEMORY", 20_000_000)
    with pytest.raises(Unavailable, match=remedy), spaces.open_workspace() as workspace:
        workspace.run(query)
