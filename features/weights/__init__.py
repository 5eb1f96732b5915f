"""Where weights come from: pinning, download and strict loading."""
