"""The files under a folder, and what is remembered about them."""
