"""Search uncaptioned images and videos by text."""
