import time

from sqlalchemy import update

from multifr.store.clock import last_reading
from multifr.store.timekeeping import watch_clock


def next_second():
    """What happens after this has a later whole second than what came before."""
    time.sleep(1.001 - time.time() % 1)


def believe_clock(store):
    """As if a service had been running while the test moved the time."""
    watch_clock(store)
    with store.records.write() as records:
        records.execute(update(last_reading).values(leap=0, on_trial=0, leapt_to=None))
