"""What a caller below `admin` learns.

    the list log ─► steps ─► view ◄─ release ◄─ an exact view of one period

Exposure, clicks and revenue are exact sums of whole `steps`, each of many lists and users. Only figures by users'
attributes hold noise, which a `release` draws once. Both are stored, so asking again in any form tells nothing more.
"""
