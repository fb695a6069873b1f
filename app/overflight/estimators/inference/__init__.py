"""Fitted parameters and their scoring. These modules import numpy only."""
