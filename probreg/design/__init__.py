"""A formula applied to a table, in memory or on Dask."""
