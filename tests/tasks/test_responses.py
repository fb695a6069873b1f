from overflight.errors import Message, Option
from overflight.schema.validation import RowError
from overflight.tasks.responses import format_row_errors

REASON = Message("invalid_value", "needs {option}", option=Option("timezone"))


def test_a_shared_reason_is_formatted_once_for_all_rows():
    options = []

    def format_option(option):
        options.append(option)
        return option.name

    row_errors = [RowError(row, "time", REASON, row) for row in range(100)]
    assert len(format_row_errors(row_errors, format_option)) == 100
    assert options == [Option("timezone")]


def test_each_text_equals_the_message_of_its_row_error():
    cells = [("time", None), ("time", 0), ("time", "{x}{"), ("", None), ("{end}", "a" * 200)]
    row_errors = [RowError(row, field, REASON, value) for row, (field, value) in enumerate(cells)]
    assert format_row_errors(row_errors) == dict(enumerate(map(str, row_errors)))
