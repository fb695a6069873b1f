"""Tracks in KML (`gx:Track`, as FlightAware writes it) and in GPX. Both have metres and UTC."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from overflight.aviation.tracks.adsb_json import PositionReport, join_reports
from overflight.aviation.tracks.continuity import THINNED_GAP_S
from overflight.formats.content import check_cell_count
from overflight.formats.table import ReadOptions
from overflight.schema.validation import InputError

ROOT_TAG = re.compile(rb"\s*(?=<)(?s:.*?)<(?:\w+:)?(?:kml|gpx)[\s>]")
_CALLSIGN = re.compile(r"[A-Z]{1,3}\d[A-Z\d]{0,4}|[A-Z\d]{1,2}-[A-Z\d]{3,5}")
_CELLS_PER_ELEMENT = 8  # what an element costs in memory
_MAX_NAME_LENGTH = 100

Track = tuple[str | None, list[list[PositionReport]]]  # its name, and its continuous parts


def read_xml_tracks(
    data: bytes, source: str, options: ReadOptions
) -> tuple[str, list[PositionReport]]:
    """Return the format's name and the reports.

    Neither format has an address. A track's name is used instead if that looks like a callsign, and
    otherwise `source` is, because unrelated tracks are often all called "Track".
    """
    check_cell_count(_CELLS_PER_ELEMENT * data.count(b"<") // 2, options)
    root = _parse_xml(data)
    format_name, read = ("GPX", _read_gpx) if root.tag == "gpx" else ("KML", _read_kml)
    reports = []
    try:
        for number, (name, parts) in enumerate(read(root), 1):
            callsign = " ".join((name or "").split())[:_MAX_NAME_LENGTH] or None
            is_unique = callsign and _CALLSIGN.fullmatch(callsign)
            icao24 = callsign if is_unique else f"{source[-_MAX_NAME_LENGTH:]}#{number}"
            for part in parts:
                named = [report._replace(icao24=icao24, callsign=callsign) for report in part]
                reports += join_reports(named, THINNED_GAP_S)
    except (ValueError, OverflowError) as error:
        template, cause = "is not valid {format} ({cause})", str(error)[:200]
        raise InputError("invalid_track_file", template, format=format_name, cause=cause) from None
    if not reports:
        template = "the {format} has no track with times (gx:Track or trkpt)"
        raise InputError("no_timed_track", template, format=format_name)
    return format_name, reports


def _parse_xml(data: bytes) -> Element:
    """Return the root element, with local names as tags.

    A document type declaration is rejected, so no entity is expanded and no resource is fetched.
    """

    def reject_doctype(*_: object) -> None:
        raise InputError("xml_doctype", "XML with a DOCTYPE declaration is not read; remove it")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartDoctypeDeclHandler = reject_doctype
    parser.StartElementHandler = lambda tag, attrs: builder.start(tag.rpartition(":")[2], attrs)
    parser.EndElementHandler = lambda tag: builder.end(tag.rpartition(":")[2])
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(data.lstrip(), True)
    except InputError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        template = "the XML is corrupt or truncated ({cause})"
        raise InputError("corrupt_file", template, cause=str(error)) from None
    return builder.close()


def _read_gpx(root: Element) -> Iterator[Track]:
    for track in root.iterfind("trk"):
        parts = [
            [
                _build_report(p.findtext("time"), p.get("lon"), p.get("lat"), p.findtext("ele"))
                for p in segment.iterfind("trkpt")
            ]
            for segment in track.iterfind("trkseg")
        ]
        yield track.findtext("name"), parts


def _read_kml(root: Element) -> Iterator[Track]:
    for placemark in root.iter("Placemark"):
        tracks = [*placemark.iterfind("Track"), *placemark.iterfind("MultiTrack/Track")]
        if tracks:
            yield placemark.findtext("name"), list(map(_read_kml_track, tracks))


def _read_kml_track(track: Element) -> list[PositionReport]:
    if (track.findtext("altitudeMode") or "").strip().startswith("relative"):
        raise ValueError("its altitudes must be above sea level: altitudeMode absolute")
    times, coordinates = track.findall("when"), track.findall("coord")
    if len(times) != len(coordinates):
        raise ValueError(f"a track has {len(times)} when and {len(coordinates)} coord elements")
    return [
        _build_report(time.text, *(coordinate.text or "").replace(",", " ").split()[:3])
        for time, coordinate in zip(times, coordinates, strict=True)
    ]


def _build_report(
    time: str | None,
    longitude: str | None = None,
    latitude: str | None = None,
    altitude_m: str | None = None,
) -> PositionReport:
    timestamp = datetime.fromisoformat(time.strip()) if time else None
    return PositionReport(
        time=timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp() if timestamp else None,
        icao24=None,
        latitude=float(latitude) if latitude else None,
        longitude=float(longitude) if longitude else None,
        altitude_m=float(altitude_m) if altitude_m else None,
    )
