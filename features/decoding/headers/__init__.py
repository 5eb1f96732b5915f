"""What a few bytes of a file tell. Nothing here decodes, so it is safe outside a decoder process."""
