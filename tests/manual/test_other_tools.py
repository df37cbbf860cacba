"""The examples of the pages for people who come from another tool."""

import pytest

from support import manual


@pytest.mark.parametrize("page", manual.OTHER_TOOLS)
def test_examples_run(page, tmp_path, request):
    manual.follow_page(page, tmp_path, request)
