"""One loss to a file. Embeddings arrive with length 1."""
