"""The limits of one server worker. Exceeding one raises TooLargeError, or UnavailableError if a
later retry may succeed.
"""

MEGABYTE = 1 << 20

MAX_SINGLE_BYTES = 8 * MEGABYTE  # of a single prediction; a day of one-second readings fits
MAX_UPLOAD_BYTES = 128 * MEGABYTE
MAX_DECOMPRESSED_BYTES = 256 * MEGABYTE
MAX_TRACK_BYTES = 1024 * MEGABYTE  # decompressed; tracks are read in chunks
MAX_BATCH_ROWS = 1_000_000
MAX_OPERATION_ROWS = 10_000_000
MAX_JSON_VALUES = 20_000_000  # each becomes a Python object of up to about 100 bytes

MAX_BUFFERED_BYTES = 512 * MEGABYTE  # of all request bodies in flight
SMALL_BODY_BYTES = 64 * 1024  # a body up to this size is exempt from MAX_BUFFERED_BYTES
MAX_QUEUED_PREDICTIONS = 10_000
MAX_QUEUED_JOBS = 128

MAX_THREAD_JOB_BYTES = MEGABYTE  # a job with more input runs in a job process
MAX_THREAD_RECORD_ROWS = 5000  # a history record with more rows is encoded in a job process
MAX_THREAD_BACKLOG = 8  # with this many small jobs waiting, a batch takes an idle job process
JOB_PROCESS_COUNT = 2
MAX_JOB_RSS_BYTES = 3072 * MEGABYTE  # per job process; deploy/kubernetes.yaml allows for it
MAX_UNSPOOLED_BYTES = MEGABYTE  # a job process returns a larger result in a temporary file
