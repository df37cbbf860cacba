from support.reading import read, tiny_blocks  # noqa: F401
from support.stores import s3  # noqa: F401
