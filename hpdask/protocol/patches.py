"""The dimensions of a patch, and of a strip of patches."""

#: The width and height of a patch, in pixels.
PATCH_SIZE = 65

#: The maximum number of patches in one sequence's strip. libpng rejects an image with over a million rows.
MAX_STRIP_PATCHES = 15_000
