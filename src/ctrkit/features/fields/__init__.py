"""The fitted encodings. Each turns parsed rows into one bag of table rows for each example."""
