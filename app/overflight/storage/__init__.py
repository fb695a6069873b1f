"""Persistence: model versions on disk, and history, outcomes and keys in SQL."""
