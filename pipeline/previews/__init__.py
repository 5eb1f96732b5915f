"""What the search page shows of files: the originals, their thumbnails, and pictures searched by."""
