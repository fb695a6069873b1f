"""Aircraft performance: types, routes and the fuel of a mission."""
