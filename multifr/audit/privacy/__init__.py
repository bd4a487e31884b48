"""What a caller below `admin` learns of users: differentially private sums over fixed periods, each drawn only once.

`noise` draws a `Release` from an exact view, and `periods` picks the period for a window and keeps its release.
Whatever is computed from releases keeps their guarantee, however often and in whatever way it is asked for.
"""

from multifr.audit.privacy.noise import SMALL_ATTRIBUTE, usual_pairs
from multifr.audit.privacy.periods import SERIES_NOTE, ViewWithOwnRelease, release_for, release_of_step
from multifr.audit.privacy.release import Release, UserTable

__all__ = [
    "SERIES_NOTE",
    "SMALL_ATTRIBUTE",
    "Release",
    "UserTable",
    "ViewWithOwnRelease",
    "release_for",
    "release_of_step",
    "usual_pairs",
]
