"""The noise commands and routes besides prediction.

`exposure` sums events at monitors. `event_extraction` and `contours` start from tracks, which
`movements` prepares for both. `footprint` needs no input.
"""

from overflight.tasks.noise.operations.contours.operation import CONTOURS
from overflight.tasks.noise.operations.event_extraction import EVENTS
from overflight.tasks.noise.operations.exposure.report import EXPOSURE
from overflight.tasks.noise.operations.exposure.what_if import WHAT_IF
from overflight.tasks.noise.operations.footprint import FOOTPRINT

OPERATIONS = (EXPOSURE, WHAT_IF, EVENTS, CONTOURS, FOOTPRINT)
