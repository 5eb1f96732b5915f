"""What the server answers: pages as HTML, and under /api, JSON, pictures and files."""
