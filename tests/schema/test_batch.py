import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from overflight.schema.batch import (
    DictionaryColumn,
    ListColumn,
    RecordBatch,
    build_category_index,
    build_object_array,
    encode_categories,
)

LISTS = st.lists(st.none() | st.lists(st.integers(0, 99), max_size=4), max_size=8)


def build_column(lists):
    items = RecordBatch({"x": np.array([x for values in lists for x in values or ()], float)})
    lengths = np.array([len(values or ()) for values in lists], int)
    return ListColumn.from_lengths(
        items, lengths, np.array([values is not None for values in lists], bool)
    )


def convert_to_lists(lists):
    cells = zip(lists.tolist(), lists.present, strict=True)
    return [items["x"].tolist() if is_present else None for items, is_present in cells]


@settings(derandomize=True, deadline=None, database=None)
@given(LISTS, st.data())
def test_lists_are_indexed_like_python_lists(lists, data):
    mask = data.draw(st.lists(st.booleans(), min_size=len(lists), max_size=len(lists)))
    index = data.draw(st.lists(st.integers(0, len(lists) - 1))) if lists else []
    for selector in (data.draw(st.slices(len(lists))), np.array(mask, bool), np.array(index, int)):
        assert convert_to_lists(build_column(lists)[selector]) == [
            lists[row] for row in np.arange(len(lists))[selector]
        ]


@settings(derandomize=True, deadline=None, database=None)
@given(LISTS, LISTS)
def test_lists_are_concatenated_like_python_lists(first, second):
    joined = RecordBatch.concat(
        [RecordBatch({"xs": build_column(values)}) for values in (first, second)]
    )
    assert convert_to_lists(joined.get_list_column("xs")) == first + second


def test_dictionary_values_keep_their_rows_when_concatenated():
    parts = (
        DictionaryColumn([b"1", b"2"], np.array([1, 0, 1])),
        DictionaryColumn([b"3"], np.array([0])),
    )
    joined = RecordBatch.concat([RecordBatch({"x": part}) for part in parts]).take(slice(1, None))[
        "x"
    ]
    assert [joined.texts[code] for code in joined.codes] == [b"1", b"2", b"3"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from("abc"), unique=True), st.lists(st.sampled_from([*"abcd", None])))
def test_name_has_the_same_code_in_a_short_and_in_a_long_column(names, cells):
    expected = [names.index(cell) if cell in names else -1 for cell in cells]
    for repeat_count in (1, 100):
        assert (
            encode_categories(
                build_object_array(cells * repeat_count), build_category_index(names)
            ).tolist()
            == expected * repeat_count
        )
