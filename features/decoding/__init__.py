"""Files in, upright RGB pixels out, in child processes that may crash or hang without harm."""
