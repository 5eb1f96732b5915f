"""The run report: what the report stage works out, and the page that shows it."""
