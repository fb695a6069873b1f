"""The parts of the model that only the fuel task has."""
