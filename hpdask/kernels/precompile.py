"""Fill the kernel cache: `python -m hpdask.kernels.precompile`."""

from hpdask.kernels import cache


def compile_kernels() -> None:
    """Load every kernel, compiling those that the cache lacks."""
    # Importing a module compiles its kernels, and those of the modules that it imports.
    from hpdask.kernels import count, jit, nearest, pair_sampling, text_cells, verification  # noqa: F401

    if not cache.is_compiled():
        cache.write_index(jit.ENTRY_NAMES)


if __name__ == "__main__":
    compile_kernels()
