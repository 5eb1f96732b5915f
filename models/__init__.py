"""Tensors in, tensors out: keels, encoders, prototypes, losses, training and metrics."""
