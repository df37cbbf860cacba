"""The examples of the README and the task guides."""

import pytest

from support import manual


@pytest.mark.parametrize("page", manual.GUIDES)
def test_examples_run(page, tmp_path, request):
    manual.follow_page(page, tmp_path, request)
