"""Collections: how to list, stat and open the user's files."""
