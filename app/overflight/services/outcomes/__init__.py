"""Joining measurements to recorded predictions."""
