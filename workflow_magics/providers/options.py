"""The checks of a server's address, a key's variable and a model's settings, wherever a user gives them."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator

from workflow_magics.json_data import NotJson, to_json

# These would act behind the budget's back.
NOT_SETTINGS = {
    "max_retries": "retries",
    "timeout": "timeout_ms",
    "request_timeout": "timeout_ms",
    "max_tokens": "max_output_tokens",
}


def as_json(value: Any) -> Any:
    try:
        return to_json(value)
    except NotJson as error:
        raise ValueError(f"must be JSON: {error}".rstrip(".")) from None


def _settings(value: Any) -> Any:
    for name in value if isinstance(value, dict) else ():
        if name in NOT_SETTINGS:
            raise ValueError(f"may not hold {name}: use the option {NOT_SETTINGS[name]}")
    return as_json(value)


def _url(value: str) -> str:
    parts = urlsplit(value := value.strip())
    if parts.username or parts.query:
        raise ValueError("may not hold a password or a query, which would be recorded. Use --api-key-env")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"must be a URL like http://localhost:8080/v1 (got {value})")
    return value


def _environment_name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", value) or (len(value) > 30 and value != value.upper()):
        raise ValueError("takes the name of an environment variable, not the key itself")  # so do not echo it
    return value


Settings = Annotated[dict[str, Any], BeforeValidator(_settings)]
Url = Annotated[str, AfterValidator(_url)]
KeyVariable = Annotated[str, AfterValidator(_environment_name)]
