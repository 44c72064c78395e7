"""Write the synthetic example tables in grammars/tables/."""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from gramgp.grammars import TABLE_DIRECTORY


def generate_drug_levels(row_count: int, seed: int) -> pl.DataFrame:
    """Return a drug's blood levels under a clearance of 4.2 litres an hour, with 2% relative noise."""
    rng = np.random.default_rng(seed)
    dose, litres, hours = rng.uniform((50, 10, 0), (500, 60, 24), (row_count, 3)).T
    level = dose / litres * np.exp(-4.2 * hours / litres) * rng.normal(1, 0.02, row_count)
    table = pl.DataFrame({"dose": dose, "litres": litres, "hours": hours, "level": level})
    return table.select(pl.all().round_sig_figs(4))


def generate_customers(row_count: int, seed: int) -> pl.DataFrame:
    """Return subscribers, of whom 85% churn in two risk groups and 4% elsewhere."""
    rng = np.random.default_rng(seed)
    contract = rng.choice(["monthly", "annual", "biennial"], row_count, p=[0.55, 0.3, 0.15])
    months = np.minimum(rng.geometric(1 / 24, row_count), 96)
    fee = rng.integers(20, 111, row_count)
    support_calls = rng.poisson(1.6, row_count)
    rating = np.where(rng.random(row_count) < 0.2, np.nan, rng.integers(1, 6, row_count))
    region = rng.choice(["north", "south", "east", "west"], row_count)
    is_at_risk = np.where(contract == "monthly", fee > 80, support_calls > 3)
    has_churned = rng.random(row_count) < np.where(is_at_risk, 0.85, 0.04)
    return pl.DataFrame(
        {
            "contract": contract,
            "months": months,
            "fee": fee,
            "support_calls": support_calls,
            "rating": pl.Series(rating, nan_to_null=True).cast(pl.Int64),
            "region": region,
            "status": np.where(has_churned, "churned", "active"),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", nargs="?", type=Path, default=TABLE_DIRECTORY)
    output_directory = parser.parse_args().output_directory
    generate_drug_levels(300, seed=1).write_csv(output_directory / "drug.csv")
    generate_customers(2000, seed=1).write_csv(output_directory / "churn.csv")
    generate_customers(1000, seed=2).write_csv(output_directory / "churn_test.csv")


if __name__ == "__main__":
    main()
