"""The options of MarkLogic Flux that `haul import` spells another way, or lacks."""

from collections.abc import Callable
from typing import Any

from haulage.errors import unknown
from haulage.job.options import option, options
from haulage.job.parsers import not_negative, positive


def _choice(*known: str) -> Callable[[str], str]:
    def parse(value: str) -> str:
        if value.lower() not in known:
            raise ValueError(unknown("value", value, known))
        return value.lower()

    return parse


def _secret(help: str) -> Any:
    return option(None, help, "TEXT", secret=True)


@options
class FluxInput:
    """Flux's flags for finding, reading and previewing files."""

    path: tuple[str, ...] = option((), "Files, folders or wildcards. Required.", "PATH", kind="glob")
    filter: str | None = option(None, "Read only files whose names match.", "GLOB")
    recursive_file_lookup: str = option("true", "Look in subfolders.", "BOOL", parse=_choice("true", "false"))
    json_lines: bool = option(False, "Each line is a record.")
    json_lines_raw: bool = option(False, "Each line is a document, byte for byte.")
    records: str | None = option(None, "Where the array of records is, such as /items.", "POINTER")
    encoding: str | None = option(None, "The files' character set (default: UTF-8).", "NAME")
    spark_prop: dict[str, str] = option({}, "A reader option.", "KEY=VALUE", flags=("-P", "--spark-prop"))
    abort_on_read_failure: bool = option(False, "Always so: a malformed record fails the job.")
    limit: int = option(0, "Read at most this many records; 0 is all.", "N", parse=not_negative)
    repartition: int | None = option(
        None, "Use this many processes, if there are the cores.", "N", parse=positive
    )
    thread_count_per_partition: int | None = option(
        None, "Requests at a time, for each of those partitions.", "N", parse=positive
    )
    log_progress: int = option(
        10_000, "Log each time this many documents are written.", "N", parse=not_negative
    )
    stacktrace: bool = option(False, "Always so, for a fault in Haulage itself.")
    count: bool = option(False, "Count the records, and write nothing.")
    preview: int | None = option(None, "Show this many records, and write nothing.", "N", parse=positive)
    preview_drop: tuple[str, ...] = option((), "Leave a column out of the preview.", "COL")
    preview_list: bool = option(False, "Preview as JSON Lines, not as a table.")
    preview_schema: bool = option(False, "Show the columns and their types, and write nothing.")


@options
class FluxTarget:
    """Flux's flags for connecting to MarkLogic, and Haulage's --target, which replaces them."""

    connection_string: str | None = option(None, "MarkLogic.", "USER:PASSWORD@HOST:PORT[/DATABASE]")
    target: str | None = option(None, "In its place: a database's URL or file, or a folder.", "TARGET")
    table: str | None = option(None, "The table in that database (default: documents).", "NAME")
    host: str | None = option(None, "The MarkLogic host.", "HOST")
    port: int | None = option(None, "Its REST API's port.", "N", parse=positive)
    database: str | None = option(None, "A database other than the port's own.", "NAME")
    base_path: str | None = option(None, "What stands before /v1 in each request.", "PATH")
    username: str | None = option(None, "The user.", "NAME")
    password: str | None = _secret("The password (default: $MARKLOGIC_PASSWORD).")
    connection_type: str = option("gateway", "GATEWAY or DIRECT.", "TYPE", parse=_choice("gateway", "direct"))
    auth_type: str = option(
        "digest", "DIGEST, BASIC, CERTIFICATE, OAUTH, SAML or CLOUD.", "TYPE",
        parse=_choice("digest", "basic", "certificate", "oauth", "saml", "cloud"),
    )  # fmt: skip
    oauth_token: str | None = _secret("For OAUTH.")
    saml_token: str | None = _secret("For SAML.")
    cloud_api_key: str | None = _secret("For CLOUD.")
    certificate_file: str | None = option(
        None, "A PEM file with the client's certificate and key.", "FILE", kind="path",
        flags=("--certificate-file", "--keystore-path")
    )  # fmt: skip
    certificate_password: str | None = option(
        None, "That key's password.", "TEXT", flags=("--certificate-password", "--keystore-password"), secret=True
    )  # fmt: skip
    truststore_path: str | None = option(None, "A PEM file of authorities to trust.", "FILE", kind="path")
    ssl_protocol: str | None = option(
        None, "Use TLS: default, TLSv1.2 or TLSv1.3.", "P", parse=_choice("default", "tls", "tlsv1.2", "tlsv1.3")
    )  # fmt: skip
    ssl_hostname_verifier: str | None = option(
        None, "ANY accepts a certificate for any name.", "V", parse=_choice("any", "common", "strict")
    )
