"""From the values that a file stores to the 8-bit sRGB that networks were trained on."""
