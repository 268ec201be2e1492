"""Patches as arrays: extraction, descriptors, user models and montages. Nothing here uses Dask or Zarr."""
