"""The target as people browse it: each visual keel's items, under words that describe them."""
