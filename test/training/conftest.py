"""Fixtures shared by the training tests."""

import pytest

from ros_refexp.engines.common.cache import get_default_cache_directory


@pytest.fixture(scope="module")
def cache(tmp_path_factory, pipeline):
    """A temporary cache directory with links to the default engines, isolated from the user's."""
    cache_directory = tmp_path_factory.mktemp("cache")
    (cache_directory / "engines").mkdir()
    for entry in (get_default_cache_directory() / "engines").iterdir():
        if entry.is_dir():
            (cache_directory / "engines" / entry.name).symlink_to(entry)
    return cache_directory
