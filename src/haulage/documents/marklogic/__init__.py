"""MarkLogic, over its REST API."""

from haulage.errors import import_extra

import_extra("httpx", "marklogic")
