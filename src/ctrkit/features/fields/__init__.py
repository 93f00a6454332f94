"""The fitted encodings. Each turns parsed rows into one bag of embeddings for each example."""
