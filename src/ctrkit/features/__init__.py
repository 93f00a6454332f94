"""Arrow batches to weighted bags of embeddings."""
