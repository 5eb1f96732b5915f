"""Which files a split selects, and which file each caption belongs to."""
