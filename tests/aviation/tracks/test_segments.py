import json

import pytest

from overflight.aviation.tracks.segments import read_segments
from overflight.formats.table import InputFile, ReadOptions
from overflight.schema.validation import InputError

HEADER = b"segment,from_lat,from_lon,to_lat,to_lon,floor_m,ceiling_m\n"


def build_feature(coordinates, geometry_type="LineString", **properties):
    geometry = {"type": geometry_type, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def read_features(*features, options=None):
    content = json.dumps({"type": "FeatureCollection", "features": features}).encode()
    return read_segments([InputFile("airways", content)], options)


def test_geojson_has_longitude_first_and_its_properties_are_fields():
    rows = read_features(
        build_feature([[8, 47, 0], [9, 46.5, 0]], Name="A-B", capacity=6, one_way=True)
    ).rows
    names = "segment", "from_lat", "from_lon", "to_lat", "to_lon", "capacity", "one_way"
    assert [rows[name][0] for name in names] == ["A-B", 47, 8, 46.5, 9, 6, 1]
    assert rows["half_width_km"][0] == 10


def test_each_leg_of_a_line_is_a_segment_and_points_are_skipped():
    table = read_features(
        build_feature([[8, 47], [9, 47], [9, 47], [9, 48]], segment="UN1"),
        build_feature([8, 47], "Point"),
        build_feature([[[1, 2], [3, 4]]], "MultiLineString"),
    )
    assert table.rows["segment"].tolist() == ["UN1-1", "UN1-2", "3"]
    assert [note.code for note in table.notes] == ["skipped_features"]
    assert table.notes[0].parameters == {"source": "airways", "count": 1}


def test_a_property_may_be_named_with_its_unit():
    options = ReadOptions({"segment": "awy", "floor_m": "lower:FL"})
    rows = read_features(
        build_feature([[8, 47], [9, 47]], awy="UN1", lower=300), options=options
    ).rows
    assert (rows["segment"][0], rows["floor_m"][0]) == ("UN1", 9144)


@pytest.mark.parametrize(
    "invalid_feature",
    [
        build_feature([8, 47], "Point"),
        build_feature([[8, 47]]),
        build_feature([8, 47]),
        build_feature(None),
        7,
    ],
)
def test_geojson_without_a_valid_line_is_rejected(invalid_feature):
    with pytest.raises(InputError, match=r"^airways: ") as raised:
        read_features(invalid_feature)
    assert raised.value.message.code == "invalid_geojson"


@pytest.mark.parametrize(
    ("line", "field"), [(b"A,47,8,47,8,,", "to_lat"), (b"A,47,8,48,8,9000,8000", "ceiling_m")]
)
def test_a_segment_needs_a_length_and_a_depth(line, field):
    table = read_segments([InputFile("airways", HEADER + b"B,1,2,3,4,,\n" + line)])
    assert [(error.row, error.field) for error in table.row_errors] == [(1, field)]
