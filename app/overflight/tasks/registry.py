"""The tasks. A new one is a package beside these, and an entry here."""

from typing import Any

from overflight.tasks import congestion, forecast, fuel, noise, rules
from overflight.tasks.base import Task

_ALL: tuple[Task[Any], ...] = (noise.TASK, fuel.TASK, congestion.TASK, forecast.TASK, rules.TASK)

TASKS = {task.name: task for task in _ALL}
OPERATIONS = {
    operation.command: (task, operation) for task in _ALL for operation in task.operations
}
