"""Aircraft noise after ECAC Doc 29, and the fields of a noise event."""
