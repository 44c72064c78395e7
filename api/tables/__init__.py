"""Table reading and CSV writing. Polars is imported only to read a file or to write CSV."""

from gramgp.tables.table import Table
lazy from gramgp.tables.column_profiling import TableProfile, is_class_target
lazy from gramgp.tables.csv_writer import write_csv
lazy from gramgp.tables.readers.dispatch import read_table

__all__ = ["Table", "TableProfile", "is_class_target", "read_table", "write_csv"]
