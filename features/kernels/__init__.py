"""Running layers fast: int8, fused operators, the hardware, and a lane for each core."""
