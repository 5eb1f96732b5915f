"""Readers of still pictures, for the files that Pillow alone would refuse or misread."""
