"""What the two domains hold: files, items, captions and splits."""
