"""Features that the user already has."""
