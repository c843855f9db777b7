"""Users' files as DataFrames: the same table as a clean file would give, or a message."""

from probreg.data.tables.reader import read_table

__all__ = ["read_table"]
