"""Media and text in, vectors out: decoding, backbones and the HDF5 store."""
