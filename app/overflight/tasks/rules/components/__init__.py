"""The association rules, the belief network and its Doc 29 prior, each for one metric."""
