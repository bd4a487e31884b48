"""Every served list with its impressions and feedback, as Parquet files that DuckDB queries.

    writer ─► inbox ─► intake ─────────────────────► files ─► sums, reading, slots
    change log ─► following ─► events ─► settling ─┘   ▲
                                                     tidying

Only the writer and `removal.erase` run in a serving process. The rest runs in any number of other processes at once.
"""
