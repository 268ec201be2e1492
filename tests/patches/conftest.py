import pytest

from tests.helpers import patch_data


@pytest.fixture
def sequence_directory():
    """A directory with the six photographs and five homographies of a sequence named `scene`."""
    return patch_data.write_photographs("photos/scene")
