"""Arrow batches to weighted bags of table rows."""
