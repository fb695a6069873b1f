"""The training report of any task: the task's own sections, then one on the training data."""

from collections.abc import Sequence
from typing import Any

from overflight.reporting.renderer import ReportPage, render_page
from overflight.reporting.sections import Section
from overflight.reporting.training_data import build_data_section
from overflight.schema.validation import count_by_reason
from overflight.tasks.base import Task, TrainingResult

_UNTESTED = Section(
    "Not tested",
    "The model could predict none of the test rows, so nothing is known of its accuracy.",
)


def render_training_report(
    task: Task[Any], result: TrainingResult, sources: Sequence[str] = ()
) -> bytes:
    """Return the report on `result` as a self-contained HTML page. `sources` are file names."""
    validation = result.validation
    scored_row_count = validation.evaluation.row_count if validation else 0
    is_untested = validation is not None and not scored_row_count
    sections = [_UNTESTED] if is_untested else [*task.build_report_sections(task, result)]
    if validation:
        splits = validation.train_rows, validation.test_rows
        excluded_counts = count_by_reason(result.excluded)
        sections.append(build_data_section(task.training, result.rows, *splits, excluded_counts))
    options = {name: value for name, value in result.options.items() if value is not None}
    metadata = options | task.load_model(result.parameters).describe() | {"seed": result.seed}
    return render_page(
        ReportPage(
            task.name, task.summary, result.basis, sources, scored_row_count, sections, metadata
        )
    )
