"""The data model: fields, record batches, validation, units and timestamps."""
