"""What the commands do, besides running stages and searching. They return data."""
