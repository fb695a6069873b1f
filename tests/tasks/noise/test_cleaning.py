import numpy as np
import pytest

from overflight.aviation.acoustics.simulation import START_S, generate_training_rows
from overflight.tasks.noise.cleaning import build_training_set

pytestmark = pytest.mark.filterwarnings("error")

EVENTS = generate_training_rows(0, 3000)
EVENTS = EVENTS.replace(epnl_db=np.full(3000, np.nan), lamax_db=np.full(3000, np.nan))
DAY = (EVENTS["time"] - START_S) / 86_400
AT_ONE_MONITOR = EVENTS["monitor"] == "NMT3"


def compute_shifts_db(added_db, events=EVENTS):
    """Return how far each level is moved before the fit."""
    rows = events.replace(sel_db=events["sel_db"] + added_db)
    training_set = build_training_set(rows, np.random.default_rng(0))
    return training_set.level_db[training_set.is_original] - rows["sel_db"]


@pytest.mark.parametrize(("step_db", "mask"), [(5, True), (-20, True), (6, AT_ONE_MONITOR)])
def test_levels_before_a_lasting_step_are_moved_by_it(step_db, mask):
    error_db = compute_shifts_db(step_db * (DAY > 22) * mask) - step_db * (DAY <= 22) * mask
    assert np.quantile(np.abs(error_db), 0.98) < 0.15 * abs(step_db)


@pytest.mark.parametrize(
    "added_db",
    [0, 8 * (DAY > 27), 8 * ((DAY > 14) & (DAY < 26.5)), 4 * np.sin(np.floor(DAY) * 2.3)],
    ids=["nothing", "one day", "a repaired defect", "weather"],
)
def test_what_does_not_last_moves_nothing(added_db):
    assert not compute_shifts_db(added_db).any()


def test_a_period_in_which_the_louder_of_two_routes_is_busier_moves_nothing():
    busy = np.arange(len(DAY)) // 2 % 10 < np.where(DAY > 24, 7, 4)
    assert not compute_shifts_db(12 * busy).any()


def test_a_change_of_season_is_left_to_the_temperature():
    temperature_c = EVENTS["temperature_c"] + 15 * (DAY > 14)
    assert not compute_shifts_db(
        -0.2 * temperature_c, EVENTS.replace(temperature_c=temperature_c)
    ).any()
