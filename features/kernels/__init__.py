"""Running layers fast: the device and its trial, int8, fused operators, and inference threads."""
