"""Table I/O. Start at `loader` for files, at `json_codec` for JSON, and at `writers` for output."""
