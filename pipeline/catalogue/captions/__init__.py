"""Caption files and lists of ids, recognised from their content. `layouts` has the table."""
