"""Reading caption files in every layout, and keeping the file that the search page writes."""
