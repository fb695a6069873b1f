"""Request values that the training events lack: their states in the network, and their warnings."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np

from overflight.errors import Message
from overflight.schema.batch import Array, Mask
from overflight.tasks.rules.config import CONFIG
from overflight.tasks.rules.features import AttributeEncoder, find_substitutes

NO_EVIDENCE = -1
_KNOWN, _UNUSED, _SUBSTITUTED = range(3)

FEW_MATCHES = Message(
    "few_matching_events",
    "fewer than {min_count} training events match",
    min_count=CONFIG.min_match_count,
)
MISSING_WIND_SPEED = Message(
    "missing_wind_speed", "wind_direction_deg was not used: it needs wind_speed_mps"
)
UNSEEN_TYPE = Message(
    "unseen_aircraft_type",
    "aircraft_type is rare or absent in the training events: the other types' bands were shifted"
    " by its difference from them in Doc 29",
)


class EvidenceMapper:
    """Maps the codes of one attribute to the `states` of its node, and to warnings."""

    def __init__(
        self,
        name: str,
        encoder: AttributeEncoder,
        states: Sequence[str | None],
        empty_states: Collection[str | None] = (),
        exempt_values: Collection[str] = (),
    ) -> None:
        """No training event has the `empty_states`. The `exempt_values` get no warning here."""
        known = {state: index for index, state in enumerate(states) if state is not None}
        substitutes = {
            value: known[state] for value, state in find_substitutes(name, known).items()
        }
        indices = known | substitutes

        def get_status(value: str | None) -> int:
            if value is None or value in exempt_values:
                return _KNOWN
            if value in substitutes or value in empty_states:
                return _SUBSTITUTED
            return _KNOWN if value in known else _UNUSED

        lookup = encoder.build_lookup(lambda value: indices.get(value, NO_EVIDENCE), NO_EVIDENCE)
        self.state_lookup = lookup.astype(np.int32)
        self._statuses = encoder.build_lookup(get_status, _UNUSED).astype(np.int8)
        self._warnings = {
            _UNUSED: Message(
                "unused_value",
                "{name} was not used: its value is rare or absent in the training events",
                name=name,
            ),
            _SUBSTITUTED: Message(
                "substituted_value",
                "no training event has this {name}: it was estimated from the nearest ones",
                name=name,
            ),
        }

    def find_warnings(self, codes: Array) -> dict[Message, Mask]:
        statuses = self._statuses.take(codes)
        if not np.count_nonzero(statuses):
            return {}
        return {warning: statuses == status for status, warning in self._warnings.items()}


def sort_warnings(warnings: Mapping[Message, Mask]) -> dict[Message, Mask]:
    """Return `warnings` in an order that does not depend on the other rows of the batch."""
    return dict(sorted(warnings.items(), key=lambda item: _get_sort_key(item[0])))


@lru_cache
def _get_sort_key(warning: Message) -> tuple[bool, str]:
    return warning == FEW_MATCHES, str(warning)  # last, because the others may explain it
