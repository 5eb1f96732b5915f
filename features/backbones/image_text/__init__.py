"""Any image-text model: a vision tower and a text tower that share one space."""
