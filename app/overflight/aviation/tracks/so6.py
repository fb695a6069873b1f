"""EUROCONTROL's SO6: a line for each leg of a flight, in arc-minutes and flight levels, in UTC."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, lru_cache
from itertools import groupby

from overflight.aviation.airports import load_airports
from overflight.aviation.tracks.adsb_json import PositionReport, join_reports
from overflight.aviation.tracks.continuity import MAX_GAP_S
from overflight.schema.units import FOOT_M
from overflight.schema.validation import InputError

NAME = "EUROCONTROL SO6"
FIRST_LINE = re.compile(rb"\s*(?:\S+ +){4}(?:\d{1,6} +){2}(?:-?\d+ +){3}\S+ +\d{6} +\d{6} +-?\d")
_CELL_COUNT = 17  # the sequence number, length and parity that follow are not read
_PLACEHOLDERS = frozenset({"UNK", "ZZZZ"})

Leg = tuple[PositionReport, PositionReport]


def read_so6(text: str) -> list[PositionReport]:
    """Return both ends of every leg. A flight's identifier is used as its address."""
    legs = sorted(_parse_legs(text), key=lambda leg: (leg[0].icao24, leg[0].time, leg[1].time))
    reports = []
    for _, flight_legs in groupby(legs, key=lambda leg: leg[0].icao24):
        run: list[PositionReport] = []
        for start, end in flight_legs:
            # An extract for one airspace omits the legs outside it.
            if run and run[-1].time != start.time:
                reports += join_reports(run, MAX_GAP_S)
                run = []
            run[-1:] = start, end
        reports += join_reports(run, MAX_GAP_S)
    return reports


def _parse_legs(text: str) -> Iterator[Leg]:
    for line_number, line in enumerate(text.splitlines(), 1):
        if cells := line.split():
            try:
                yield _parse_leg(cells)
            except ValueError as error:
                raise InputError(
                    "invalid_track_file",
                    "line {line} is not an {format} leg ({cause})",
                    line=line_number,
                    format=NAME,
                    cause=str(error),
                ) from None


def _parse_leg(cells: list[str]) -> Leg:
    if len(cells) < _CELL_COUNT:
        raise ValueError(f"expected at least {_CELL_COUNT} cells; got {len(cells)}")
    aircraft_type, callsign = (None if cells[i] in _PLACEHOLDERS else cells[i] for i in (3, 9))

    def parse_end(index: int) -> PositionReport:
        # Flight level 0 stands for the airport of departure or arrival, whatever its elevation.
        altitude_m = 100 * FOOT_M * float(cells[6 + index])
        return PositionReport(
            time=_parse_date(cells[10 + index]) + _parse_clock(cells[4 + index]),
            icao24=cells[16],
            latitude=float(cells[12 + 2 * index]) / 60,
            longitude=float(cells[13 + 2 * index]) / 60,
            altitude_m=altitude_m or _load_elevations_m().get(cells[_find_airport_cell(cells)], 0),
            callsign=callsign,
            aircraft_type=aircraft_type,
        )

    return parse_end(0), parse_end(1)


def _find_airport_cell(cells: list[str]) -> int:
    """Return the cell of the airport at a leg's ground end. Status 1 marks a descent."""
    is_descent = float(cells[6]) > float(cells[7]) or cells[8] == "1"
    return 2 if is_descent or cells[0].endswith(f"_{cells[2]}") else 1


@lru_cache(maxsize=64)
def _parse_date(text: str) -> float:
    return datetime.strptime(text, "%y%m%d").replace(tzinfo=UTC).timestamp()


def _parse_clock(text: str) -> int:
    hhmmss = int(text)
    return hhmmss // 10_000 * 3600 + hhmmss // 100 % 100 * 60 + hhmmss % 100


@cache
def _load_elevations_m() -> dict[str, float]:
    airports = load_airports()
    airports = airports.take(airports.is_present("elevation_m"))
    return dict(zip(airports["icao"], airports["elevation_m"].tolist(), strict=True))
