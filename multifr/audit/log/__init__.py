"""Every served list, the feedback on it, and the sums that the audit reads.

    ListLog ─► inbox ─► intake ─► lists ─► rollups ─► reading
                change log ─► following ─► feedback ─► attribution ─┘

Only `ListLog` runs in a serving process. `upkeep` runs the rest, in any number of other processes at once.
"""

from multifr.audit.log.limits import Limits
from multifr.audit.log.removal import erase, finish_erasures
from multifr.audit.log.served import ServedList, new_request_id
from multifr.audit.log.writer import ListLog

__all__ = ["Limits", "ListLog", "ServedList", "erase", "finish_erasures", "new_request_id"]
