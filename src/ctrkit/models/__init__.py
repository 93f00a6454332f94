"""Networks: what the table yields for a row, to a logit."""
