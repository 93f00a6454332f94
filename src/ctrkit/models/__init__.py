"""Networks, each of which maps a row's pooled embeddings to a logit."""
