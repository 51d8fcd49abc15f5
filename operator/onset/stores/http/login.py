"""The headers that log in to a web server."""

import json
import re
from base64 import b64encode

from onset.stores.secret import Secret

_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")


def login_headers(secret: Secret) -> dict[str, str]:
    """Every header that the Secret asks for, with names in lower case."""
    headers = _listed_headers(secret)
    username, password, token = secret.text("username"), secret.text("password"), secret.word("token")
    if token and (username or password):
        raise secret.unusable("token", "can't be used together with username and password")
    if username and "password" in secret:
        headers["authorization"] = "Basic " + b64encode(f"{username}:{password}".encode()).decode()
    elif token:
        headers["authorization"] = f"Bearer {token}"
    elif username or password or (secret.name and not headers and not secret.text("ca.crt")):
        raise secret.lacks("username and password, or token, or headers, or only ca.crt")
    return headers


def _listed_headers(secret: Secret) -> dict[str, str]:
    text = secret.text("headers").strip()
    try:
        if text.startswith("{"):
            pairs = list(json.loads(text).items())
        else:
            pairs = [line.split(":", 1) for line in text.splitlines() if line.strip()]
        headers = {name.strip().lower(): value.strip() for name, value in pairs}
        if all(
            _HEADER_NAME.fullmatch(name) and text.isascii() and text.isprintable() for name, text in headers.items()
        ):
            return headers
    except (ValueError, AttributeError):
        pass
    raise secret.unusable("headers", "must be ASCII lines of 'Name: value', or a JSON object of strings")
