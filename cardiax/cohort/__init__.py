"""Independent fits of many cells, on one machine or on a Dask cluster."""
