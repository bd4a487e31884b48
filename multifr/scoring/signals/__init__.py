"""The signals. A new one is a module here, and an entry in `SIGNALS`."""

from multifr.scoring.signals.base import Signal
from multifr.scoring.signals.factors import Factors
from multifr.scoring.signals.neighbours import Neighbours
from multifr.scoring.signals.popularity import Popularity
from multifr.scoring.signals.repeats import Repeats
from multifr.scoring.signals.sequence import NextItem
from multifr.scoring.signals.similar_users import SimilarUsers
from multifr.scoring.signals.text import Text

SIGNALS: dict[str, type[Signal]] = {
    signal.kind: signal for signal in (Factors, Popularity, Repeats, Neighbours, SimilarUsers, NextItem, Text)
}
