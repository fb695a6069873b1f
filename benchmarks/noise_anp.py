"""Rebuild the package's ANP tables from the database's own files, in DATA/noise/anp."""

from pathlib import Path

import polars as pl

from benchmarks.harness import build_parser
from overflight.aviation.acoustics import anp

CLIMB_SPEED_KT, CLIMB_HEIGHT_FT = 160, 1500


def compute_rated_thrust(coefficients: pl.DataFrame, rating: str, name: str) -> pl.DataFrame:
    """Return Doc 29's corrected net thrust per engine, early in the climb on a standard day."""
    thrust = (
        pl.col("E")
        + pl.col("F") * CLIMB_SPEED_KT
        + pl.col("Ga") * CLIMB_HEIGHT_FT
        + pl.col("Gb") * CLIMB_HEIGHT_FT**2
        + pl.col("H") * 12
    )
    rated = coefficients.filter(pl.col("Thrust Rating") == rating)
    return rated.select("ACFT_ID", thrust.round().cast(int).alias(name))


def main() -> None:
    source = build_parser(__doc__).parse_args().data / "noise" / "anp"
    target = Path(str(anp.TABLES))

    def read_table(name: str) -> pl.DataFrame:
        return pl.read_csv(source / f"{name}.csv", separator=";", infer_schema_length=None)

    substitutions = pl.read_csv(source / "icao_to_anp.csv").select(
        "icao_type", anp_id="anp_acft_id", departure_db="delta_dep_db", arrival_db="delta_app_db"
    )
    needed = {*substitutions["anp_id"], *pl.read_csv(target / "stand_ins.csv")["anp_id"]}
    coefficients = read_table("Jet_engine_coefficients")
    aircraft = (
        read_table("Aircraft")
        .filter(pl.col("ACFT_ID").is_in(needed))
        .join(compute_rated_thrust(coefficients, "MaxTakeoff", "takeoff_lb"), "ACFT_ID", "left")
        .join(compute_rated_thrust(coefficients, "MaxClimb", "climb_lb"), "ACFT_ID", "left")
        .select(
            anp_id="ACFT_ID",
            npd_id="NPD_ID",
            power_unit=pl.col("Power Parameter").replace_strict(
                {"CNT (lb)": "lb", "CNT (% of Max Static Thrust)": "percent"}
            ),
            mounting=pl.col("Lateral Directivity Identifier")
            .str.to_lowercase()
            .replace("prop", "propeller"),
            engines="Number Of Engines",
            landing_weight_lb="Max Gross Landing Weight (lb)",
            static_lb="Max Sea Level Static Thrust (lb)",
            takeoff_lb="takeoff_lb",
            climb_lb="climb_lb",
        )
        .sort("anp_id")
    )
    curves = (
        read_table("NPD_data")
        .filter(pl.col("NPD_ID").is_in(set(aircraft["npd_id"])), pl.col("Noise Metric") != "PNLTM")
        .select(
            pl.col("NPD_ID").alias("npd_id"),
            pl.col("Noise Metric").str.to_lowercase().alias("metric"),
            pl.col("Op Mode").replace({"A": "arrival", "D": "departure"}).alias("operation"),
            pl.col("Power Setting").alias("power"),
            pl.col("^L_.*$"),
        )
        .sort("npd_id", "metric", "operation", "power")
    )
    for name, table in {
        "substitutions": substitutions,
        "aircraft": aircraft,
        "npd": curves,
    }.items():
        table.write_csv(target / f"{name}.csv")
        print(f"{name}.csv: {len(table)} rows")


if __name__ == "__main__":
    main()
