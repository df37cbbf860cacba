"""Makes an obstore client for each cloud, from given settings or else that cloud's usual variables and files."""

import configparser
import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import lru_cache
from typing import Any

from obstore.store import AzureStore, GCSStore, S3Store

from haulage.errors import HaulageError, import_extra
from haulage.secrets import remember

Settings = dict[str, str]

RETRIES: Any = {"max_retries": 10, "retry_timeout": timedelta(minutes=3)}
_CLIENT_OPTIONS = ("allow_http", "connect_timeout", "proxy_url", "root_certificate", "timeout")
_TIMEOUT = "5min"  # for one part of a file, on a slow line that other parts share
_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_")
_AWS_ROLES = ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_")
_AWS_LOGINS = {"role_arn", "sso_session", "sso_start_url", "credential_process", "login_session"}
_AZURE_SECRETS = {"account_key": "access_key", "sas_key": "sas_token", "client_secret": "client_secret"}
_AZURE_CONNECTION = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "sharedaccesssignature": "sas_key",
    "blobendpoint": "endpoint",
    "usedevelopmentstorage": "use_emulator",
}


def connect(scheme: str, bucket: str, settings: Mapping[str, str]) -> Any:
    """Return this process's client for a bucket, which keeps its connections open."""
    variables = frozenset(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    return _connect(scheme, bucket, frozenset(settings.items()), variables)


@lru_cache(maxsize=16)
def _connect(scheme: str, bucket: str, settings: Any, variables: Any) -> Any:
    for name, value in variables:
        if name.endswith(("_KEY", "_TOKEN", "_SECRET")):
            remember(value)
    return CLOUDS[scheme](bucket, {name.lower(): value for name, value in settings})


def _client(kind: Any, bucket: str, settings: Settings, endpoint: str | None, **more: Any) -> Any:
    options = {"timeout": _TIMEOUT, "allow_http": str((endpoint or "").startswith("http://")).lower()}
    options |= {name: settings.pop(name) for name in _CLIENT_OPTIONS if name in settings}
    return kind(bucket, config=settings, client_options=options, retry_config=RETRIES, **more)


def _variable(*names: str) -> str | None:
    return next((os.environ[name] for name in names if os.environ.get(name)), None)


def _s3(bucket: str, settings: Settings) -> Any:
    settings = {name.removeprefix("aws_"): value for name, value in settings.items()}
    name = settings.pop("profile", None)
    profile = _aws_profile(name or _variable("AWS_PROFILE", "AWS_DEFAULT_PROFILE"))
    endpoint = (
        settings.pop("endpoint", None)
        or settings.pop("endpoint_url", None)
        or _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
        or profile.get("endpoint_url")
    )
    if endpoint:
        settings["aws_endpoint_url_s3"] = endpoint
    if region := _variable("AWS_REGION", "AWS_DEFAULT_REGION") or profile.get("region"):
        settings.setdefault("region", region)
    return _client(
        S3Store, bucket, settings, endpoint, credential_provider=_aws_keys(settings, profile, name)
    )


def _aws_keys(settings: Settings, profile: Settings, named: str | None) -> Callable[[], Any] | None:
    """Find credentials in the order that AWS's own tools do. None leaves it to obstore: variables, or a role."""
    if "access_key_id" in settings:
        return _fixed_keys(settings)
    is_public = (settings.get("skip_signature") or _variable("AWS_SKIP_SIGNATURE") or "").lower() == "true"
    if is_public or (_variable("AWS_ACCESS_KEY_ID") and not named):
        return None
    if profile.keys() & _AWS_LOGINS:
        session = import_extra("boto3", "aws").Session(profile_name=named)
        from obstore.auth.boto3 import Boto3CredentialProvider  # needs the optional extra

        return Boto3CredentialProvider(session, ttl=timedelta(minutes=9))  # boto3 renews ten minutes early
    if "aws_access_key_id" in profile:
        return _fixed_keys({name.removeprefix("aws_"): value for name, value in profile.items()})
    has_role = any(name.startswith(_AWS_ROLES) for name in os.environ)
    if not has_role and (_variable("AWS_EC2_METADATA_DISABLED") or "").lower() == "true":
        raise HaulageError(
            "there are no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, "
            "or AWS_SKIP_SIGNATURE=true for a public bucket"
        )
    return None


def _fixed_keys(settings: Settings) -> Callable[[], Any]:
    """Return given keys as a provider, so that a session token in the environment is not mixed in."""
    token = settings.pop("session_token", None)
    keys = {
        "access_key_id": settings.pop("access_key_id"),
        "secret_access_key": remember(settings.pop("secret_access_key", "")),
        "token": remember(token) if token else token,
        "expires_at": None,
    }
    return lambda: keys


def _aws_profile(name: str | None) -> Settings:
    files = configparser.RawConfigParser(strict=False)
    paths = [
        _variable("AWS_CONFIG_FILE") or "~/.aws/config",
        _variable("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials",
    ]
    try:
        files.read(map(os.path.expanduser, paths), encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):  # its message would quote the line
        raise HaulageError(f"{' or '.join(paths)} is not a valid AWS settings file") from None
    sections = [
        section for section in (f"profile {name or 'default'}", name or "default") if section in files
    ]
    if name and not sections:
        raise HaulageError(f"the AWS profile {name!r} is not in {' or '.join(paths)}")
    return {key: value for section in sections for key, value in files[section].items()}


def _gcs(bucket: str, settings: Settings) -> Any:
    return _client(GCSStore, bucket, settings, settings.get("base_url") or _variable("GOOGLE_BASE_URL"))


def _azure(place: str, settings: Settings) -> Any:
    """Make a client, also from the variables of the `az` command or a connection string, which obstore ignores."""
    container, _, host = place.partition("@")
    found = {} if settings else {"account_key": _variable("AZURE_STORAGE_KEY")}
    found["account_name"] = _variable("AZURE_STORAGE_ACCOUNT")
    text = settings.pop("connection_string", "") if settings else _variable("AZURE_STORAGE_CONNECTION_STRING")
    pairs = {
        key.strip().lower(): value for key, _, value in (p.partition("=") for p in (text or "").split(";"))
    }
    if "endpointsuffix" in pairs:
        found["endpoint"] = f"https://{pairs.get('accountname')}.blob.{pairs['endpointsuffix']}"
    found |= {name: pairs[key] for key, name in _AZURE_CONNECTION.items() if key in pairs}
    if host:
        found["account_name"] = host.partition(".")[0]
    settings = {name: value for name, value in found.items() if value} | settings
    for name, kind in _AZURE_SECRETS.items():
        if name in settings:
            remember(settings[name])
            settings.setdefault("credential_type", kind)  # or one in the environment might come first
    endpoint = settings.get("endpoint") or _variable("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT")
    return _client(AzureStore, container, settings, endpoint)


CLOUDS = {"s3": _s3, "s3a": _s3, "gs": _gcs, "az": _azure, "abfs": _azure, "abfss": _azure}
