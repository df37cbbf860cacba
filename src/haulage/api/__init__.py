"""The public functions. Options are those of the commands, with underscores: `order_by="ts"`.

Each function raises `HaulageError` if it fails. Its keywords are typed, so an editor completes them and mypy
checks them. An option that repeats takes one value or a list, a path may be a `Path`, a size is a number of
bytes or text such as `"128MB"`, and `None` means "not given". To type a dict of options, import its class from
`haulage.keywords`. Every other class on this page imports from `haulage` itself.

In the signatures, a `Location` is a path or URL, as text or a `Path`. A `SourceLike` may also be a list of those,
an Arrow stream, an iterable of dicts, or a function that returns rows. A `TargetLike` may also be a function that
takes each Arrow batch.
"""
