"""A belief network with one ordinal target, and exact inference.

Pearl, "Probabilistic Reasoning in Intelligent Systems" (1988). `structure` and `inference` need
only numpy. `fitting` has the estimator, and `ordinal` the prior of the target's table.
"""
