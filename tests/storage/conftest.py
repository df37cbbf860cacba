from support.stores import bucket, s3  # noqa: F401
