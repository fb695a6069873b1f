"""Aircraft, airports, tracks and acoustics, with no fitted model."""
