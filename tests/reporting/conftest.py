from functools import cache

import pytest

from overflight.formats.table import Table
from overflight.schema.batch import build_object_array
from overflight.tasks.registry import TASKS
from overflight.tasks.training import build_training_schema, train_task

NAMED = {"fuel": "airline", "congestion": "segment"}


@pytest.fixture(scope="session")
def markup():
    """A name that a page or Plotly would take for its own. It is short enough not to be cut."""
    return "</SCRIPT><A HREF=X>&LT;'\""


@pytest.fixture(scope="session")
def trained(markup):
    """Trains a task on a little of its sample, taken as measured, with `markup` for one name."""

    @cache
    def fit(name):
        task, column = TASKS[name], NAMED.get(name, "monitor")
        rows = task.generate_training_rows(0)
        rows = rows.take(rows["time"].argsort(kind="stable")[:500])
        names = rows[column].tolist()
        commonest = max(sorted(set(names)), key=names.count)
        rows = rows.replace(
            **{column: build_object_array(markup if n == commonest else n for n in names)}
        )
        return train_task(task, Table(build_training_schema(task).build_batch(rows.columns)))

    return fit
