"""Tracks prepared for noise calculations: the part that `events` and `contours` share."""
