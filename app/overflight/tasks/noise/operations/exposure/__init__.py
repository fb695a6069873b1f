"""Noise events summed into daily exposure at each monitor.

`survey` assigns the events to monitors and days, using `cleaning`, `levels` and `outages`.
`energy` sums a survey into indicators, for the operations in `report` and `what_if`.
"""
