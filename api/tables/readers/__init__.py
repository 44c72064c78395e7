"""Readers that build a `Table` from text files, Parquet, workbooks, data frames and arrays."""
