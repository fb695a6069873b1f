"""History record ids, which sort by time. Importing this module does not import SQLAlchemy."""

import re
import time
from datetime import UTC, datetime, timedelta
from random import getrandbits

ID_PATTERN = re.compile(r"[0-9a-f]{32}")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def generate_record_id() -> str:
    """Return 32 hex digits: the time in microseconds, then 72 random bits."""
    return f"{time.time_ns() // 1000:014x}{getrandbits(72):018x}"


def get_record_time(record_id: str) -> datetime:
    return _EPOCH + int(record_id[:14], 16) * _MICROSECOND


def compute_id_bound(timestamp: datetime) -> str:
    """Return a prefix that sorts between the ids before and from `timestamp` (UTC if naive)."""
    elapsed = timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - _EPOCH
    return f"{min(max(elapsed // _MICROSECOND, 0), 16**14 - 1):014x}"
