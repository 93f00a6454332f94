"""A source to a checked, split and cached data set."""
