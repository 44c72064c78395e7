"""The bundled problems, the example tables and the prelude."""

from pathlib import Path

TABLE_DIRECTORY = Path(__file__).parent / "tables"  # scripts/generate_tables.py writes its files
TABLE_DESCRIPTIONS = {
    "churn": "A synthetic table of 2,000 subscribers. The target is `status`.",
    "churn_test": "A synthetic table of 1,000 other subscribers, for --test and `predict`.",
    "drug": "A synthetic table of a drug's level in 300 patients, with 2% noise. The target is `level`.",
}


def list_bundled_tables() -> dict[str, Path]:
    """Return the path of each example table that ships with gramgp, by name."""
    return {name: TABLE_DIRECTORY / f"{name}.csv" for name in TABLE_DESCRIPTIONS}
