"""The parts of the noise model: typical geometry, and each method's correction."""
