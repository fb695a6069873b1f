"""The seasonal profile, the linear forecast, their blend with the SVR, and the backtest."""
