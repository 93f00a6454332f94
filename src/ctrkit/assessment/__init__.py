"""A trained model run over a log: its metrics, its explanation and the report."""
