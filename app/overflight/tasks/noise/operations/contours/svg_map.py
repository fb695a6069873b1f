"""A contour map as one self-contained SVG document. The layout is in `map.svg.jinja`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from textwrap import wrap

import numpy as np

from overflight.aviation.geodesy import LocalProjection, compute_turn_deg
from overflight.schema.batch import Array
from overflight.tasks.noise.operations.contours.bands import Band

_MAP_PX = 900  # along its longer side
_MAP_MARGIN = 0.03  # of the lowest contour's longer side
_MAX_TRACKS = 500
# From pale to dark, so that the order is visible in greyscale and with colour blindness.
_RAMP = np.array([(255, 240, 170), (252, 180, 80), (232, 90, 50), (165, 25, 75), (65, 10, 85)])

Points = Mapping[str, tuple[float, float]]  # name -> metres east and north


@dataclass(frozen=True)
class ContourMap:
    title: str
    projection: LocalProjection
    corners_m: Array  # (2, 2): the south-west and the north-east
    bands: Sequence[Band]
    tracks: Sequence[Array]  # each (points, 2 or more)
    airports: Points
    monitors: Points
    notes: Sequence[str]

    def render_svg(self) -> str:
        """Return the SVG document."""
        from jinja2 import StrictUndefined, Template

        source = (files(__package__) / "map.svg.jinja").read_text("utf-8")
        template = Template(source, autoescape=True, trim_blocks=True, undefined=StrictUndefined)
        view = _Viewport(self.corners_m)
        return template.render(
            map=self,
            view=view,
            colours=_interpolate_colours(len(self.bands)),
            tracks=self.tracks[:: len(self.tracks) // _MAX_TRACKS + 1],
            graticule=_build_graticule(view, self.projection),
            scale_m=_round_down(view.width_px / view.px_per_m / 5),
            wrap=wrap,
        )


def fit_corners_m(max_corners_m: Array, bands: Sequence[Band]) -> Array:
    """Return the corners (2, 2) around `bands`, or `max_corners_m` if the bands are empty."""
    if not (outlines := [polygon[0] for band in bands for polygon in band.polygons]):
        return max_corners_m
    points_m = np.concatenate(outlines)
    margin_m = _MAP_MARGIN * np.ptp(points_m, axis=0).max()
    corners_m = np.array([points_m.min(axis=0) - margin_m, points_m.max(axis=0) + margin_m])
    return corners_m.clip(*max_corners_m)


class _Viewport:
    """Converts metres to pixels, with north up."""

    def __init__(self, corners_m: Array) -> None:
        self.corners_m, size_m = corners_m, corners_m[1] - corners_m[0]
        self.px_per_m = _MAP_PX / size_m.max()
        self.width_px, self.height_px = size_m * self.px_per_m

    def convert_to_px(self, points_m: Array | tuple[Array, Array]) -> Array:
        top_left = self.corners_m[0, 0], self.corners_m[1, 1]
        return (np.asarray(points_m)[..., :2] - top_left) * (self.px_per_m, -self.px_per_m)

    def format_path(self, lines_m: Iterable[Array]) -> str:
        return "".join(
            "M" + " ".join(f"{x:.2f},{y:.2f}" for x, y in self.convert_to_px(line).tolist())
            for line in lines_m
        )


def _build_graticule(
    view: _Viewport, projection: LocalProjection
) -> Iterator[tuple[Array, float, float, str]]:
    """Yield each meridian and parallel in metres, with the x, y and text of its label."""
    (south, north), (west, east) = projection.unproject(*view.corners_m.T)
    east = west + (east - west) % 360
    step = _round_down(max(north - south, east - west) / 4)
    latitudes = np.linspace(south - step, north + step, 9)
    longitudes = np.linspace(west - step, east + step, 9)
    for longitude in step * np.arange(int(np.ceil(west / step)), east // step + 1):
        line_m = np.column_stack(projection.project(latitudes, longitude))
        x, _ = view.convert_to_px(projection.project(south, longitude))
        yield line_m, x + 3, view.height_px - 4, f"{-compute_turn_deg(longitude, 0) + 0:.7g}°"
    for latitude in step * np.arange(int(np.ceil(south / step)), north // step + 1):
        _, y = view.convert_to_px(projection.project(latitude, west))
        yield np.column_stack(projection.project(latitude, longitudes)), 3, y - 3, f"{latitude:g}°"


def _interpolate_colours(count: int) -> list[str]:
    stops, fractions = np.linspace(0, 1, len(_RAMP)), np.linspace(0, 1, count)
    channels = np.array([np.interp(fractions, stops, values) for values in _RAMP.T], dtype=np.uint8)
    return [f"#{colour.tobytes().hex()}" for colour in channels.T]


def _round_down(value: float) -> float:
    """Return the largest of 1, 2 or 5 times a power of ten that does not exceed `value`."""
    decade = 10 ** np.floor(np.log10(value))
    return float(max(digit * decade for digit in (1, 2, 5) if digit * decade <= value * 1.001))
