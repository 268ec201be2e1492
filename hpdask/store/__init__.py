"""The Zarr store: its layout, format version, commits and result cache. See docs/store.md."""
