"""The export targets, and the options that change what an export contains."""

from attrs import frozen

EXPORT_TARGETS = ("python", "c", "sql", "sympy", "latex", "dot")
PROBABILITY_TARGETS = ("python", "c", "sql")
SQL_DIALECTS = ("sqlite", "duckdb", "postgres", "mysql", "spark", "bigquery", "snowflake", "tsql")
MARIADB_MAX_PACKET_BYTES = 16 * 2**20  # the default limit on the length of a query


@frozen(kw_only=True)
class ExportOptions:
    """The keyword arguments of `Model.export`."""

    probabilities: bool = False  # whether to export the probability of each class
    dialect: str | None = None  # one of `SQL_DIALECTS`, or None for SQL that SQLite and DuckDB both accept


DEFAULT_OPTIONS = ExportOptions()
