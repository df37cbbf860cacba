"""The examples of the pages about other servers and stores."""

import pytest

from support import manual


@pytest.mark.parametrize("page", manual.SERVERS)
def test_examples_run(page, tmp_path, request):
    manual.follow_page(page, tmp_path, request)
