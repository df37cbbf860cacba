"""The examples of every other page. Those of docs/commands.md are the ones in each command's help."""

import pytest

from support import manual


@pytest.mark.parametrize("page", manual.REFERENCE)
def test_examples_run(page, tmp_path, request):
    manual.follow_page(page, tmp_path, request)
