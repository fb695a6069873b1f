"""Tracks to traffic indicators. The entry point is `measurement.measure_traffic`.

A segment's *corridor* is the airspace within its width and altitude band. Its *gate* is the
counting line across the corridor at the midpoint. A *passage* is one flight through the corridor.
"""
