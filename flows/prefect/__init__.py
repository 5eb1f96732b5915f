"""The flows, and the Prefect server that records them."""
