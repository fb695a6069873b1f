import codecs
import gzip

import pytest

from overflight.errors import Option
from tests.support.tables import (
    expect_error,
    get_values,
    load_contents,
)

PLAIN = "monitor,height_m,sel_db\nZürich,1250.5,80\nB,300,71.25\n"
VARIANTS = {
    "crlf": PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.rstrip(),
    "utf-8 mark": codecs.BOM_UTF8 + PLAIN.encode(),
    "gzip": gzip.compress(PLAIN.encode()),
    "pipes": PLAIN.replace(",", "|"),
    "spaces": PLAIN.replace(",", "   "),
    "semicolons": PLAIN.replace(",", ";").replace(".", ","),
    "separator line": "sep=;\n" + PLAIN.replace(",", ";"),
    "padding": PLAIN.replace(",", " , "),
    "space before quotes": PLAIN.replace(",1250.5", ', "1,250.5"'),
    "titles": "Noise report, March\nMonitor:,all\n\n" + PLAIN,
    "group names": "Where,,Level\n" + PLAIN,
    "units row": PLAIN.replace("sel_db\n", "sel_db\n,[m],dB\n"),
    "units row of dashes": PLAIN.replace("sel_db\n", "sel_db\n,-,-\n"),
    "blank lines": PLAIN.replace("\nB", "\n\n  \n,,\nB") + "\n\n",
    "separator at the end": PLAIN.replace("\n", ",\n"),
    "separator after rows only": PLAIN.replace("80\n", "80,\n"),
    "total": PLAIN + "Total,1550.5,151.25\n",
    "average": PLAIN + "Average,,75\n",
    "footer": PLAIN + "\nEnd of report\n",
    "comment": PLAIN.replace("\nB", "\n# calibrated\nB"),
    "header again": PLAIN.replace("\nB", "\nmonitor,height_m,sel_db\nB"),
    "code fence": f"```csv\n{PLAIN}```\n",
    "header of two lines": PLAIN.replace("height_m", '"Height\n(m)"'),
    "decomposed accents": PLAIN.replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_table_reads_the_same_however_it_was_saved(content):
    table = load_contents(content)
    assert get_values(table, "monitor") == ["Zürich", "B"]
    assert get_values(table, "height_m") == [1250.5, 300]
    assert get_values(table, "sel_db") == [80, 71.25]
    assert not table.row_errors
    assert table.raw.shape == (2, 3)


def test_meter_log_is_found_between_its_sections():
    rows = "".join(f"\t2016-06-28  \t20:05:{s:02} \t{50 + s}.0 \t \n" for s in range(20))
    table = load_contents(
        "Logging:\t\tlog.txt\n# Time\n\tStart:\t2016-06-28, 20:05:08\n\n# Results\n"
        f"\tDate  \tTime  \tSEL \tPause\n\t[YYYY-MM-DD]\t[hh:mm:ss]\t[dB]\t \n{rows}\n"
        "# Over the whole period\n\tDate\tTime\tSEL\n\t2016-06-28\t20:05:19\t99.0\n"
    )
    assert get_values(table, "sel_db") == list(range(50, 70))
    assert table.describe_location(0) == "file1, line 8"
    assert str(table.notes[0]) == "file1: Not read as rows of the table: lines 29, 30, 31"


def test_rows_that_only_resemble_a_footer_or_a_comment_are_kept():
    table = load_contents("monitor,height_m,sel_db\nA,1,80\n#3,2,80\n\nNorth Gate,,\nMax,3,80\n")
    assert get_values(table, "monitor") == ["A", "#3", "North Gate", "Max"]


def test_last_row_with_only_a_name_is_kept():
    assert get_values(load_contents("monitor,height_m,sel_db\nA,1,80\nNorth Gate,,\n"), "monitor")[
        1:
    ] == ["North Gate"]


def test_row_of_text_is_not_detected_as_units():
    assert get_values(load_contents("monitor,operation\nM,arrival\nK,arr\n"), "monitor") == [
        "M",
        "K",
    ]


def test_line_numbers_count_blank_lines_and_line_breaks_in_cells():
    table = load_contents('title\nnote,sel_db\n"a\nb",80\n\nc,loud\n')
    assert [table.describe_location(error.row) for error in table.row_errors] == ["file1, line 6"]


@pytest.mark.parametrize(("line", "word"), [("A,1,5,80", "more"), ("A,80", "fewer")])
@pytest.mark.parametrize("name", ["B", '"B, C"'])
def test_line_whose_cells_may_have_shifted_is_a_row_error(line, word, name):
    good = f"{name},1,80\n" * 10
    table = load_contents(f"monitor,height_m,sel_db\n{good}{line}\n{good}")
    assert [(e.row, str(e)) for e in table.row_errors] == [
        (10, f"the line has {word} cells than the header's 3")
    ]


def test_empty_cells_may_be_omitted_but_truncation_is_detected():
    assert not load_contents("monitor,height_m,sel_db\nA,1\nB,2,80\n").row_errors
    assert [
        error.row for error in load_contents("monitor,height_m,sel_db\nB,2,80\nA,1").row_errors
    ] == [1]


def test_stray_quote_inside_a_cell_is_text():
    assert get_values(load_contents('monitor,sel_db\n1" mic,80\n2" mic,81\n'), "monitor") == [
        '1" mic',
        '2" mic',
    ]


def test_quote_that_spans_records_is_rejected():
    with expect_error("unclosed_quote", 2):
        load_contents('sel_db,monitor\n80,"A\n81,B\n82,"C"\n')


def test_another_encoding_must_be_named():
    with expect_error("wrong_encoding", "file1", 2, Option("encoding", "cp1252")):
        load_contents(PLAIN.encode("cp1252"))
    assert (
        get_values(load_contents(PLAIN.encode("cp1252"), encoding="cp1252"), "monitor")[0]
        == "Zürich"
    )
    with expect_error("unknown_encoding", "zlib"):
        load_contents(PLAIN, encoding="zlib")
