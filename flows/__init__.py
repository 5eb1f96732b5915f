"""Ways to run the stages: Prefect flows, the Dask cluster and the command line."""
