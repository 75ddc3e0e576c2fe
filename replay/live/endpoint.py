"""A feed's URL and credentials. Only the host ever appears in output."""

import base64
import hashlib
import os
import re
from collections.abc import Sequence
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlencode, urlsplit

from ...transit.errors import ConfigError
from .settings import LiveSettings

SECRET_NAME = re.compile(r"key|token|secret|pass|auth|sig|code", re.IGNORECASE)
MIN_SECRET_LENGTH = 4
# Redaction hides anything that may be a key. The fingerprint omits only what probably is one.
CREDENTIAL_NAME = re.compile(
    r"token|secret|passw|auth(?!ority)|signature|credential|expire|^x-amz-|(api|access|subscription).?key"
    r"|^(app|client|requestor).?id$",
    re.IGNORECASE,
)
FILTER_NAME = re.compile(
    r"line|route|operator|agency|authority|box|bounds|dataset|feed|vehicle|direction|stop|region|area|city"
    r"|mode|(ref|id)s?$",
    re.IGNORECASE,
)
VARIABLE = re.compile(r"\$\{(\w+)\}")


class Endpoint:
    def __init__(self, url: str, settings: LiveSettings | None = None, headers: Sequence[str] = ()) -> None:
        """Parse `url` and `headers`, expanding each `${NAME}` from the environment."""
        settings = settings or LiveSettings()
        self._secrets: set[str] = set()
        self._variables: dict[str, str] = {}  # those that the URL uses, by name
        try:
            parts = urlsplit(self._expand_variables(url.strip(), in_url=True))
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise ConfigError("the feed's URL must start with http:// or https:// and name a host") from None
        self.name = parts.netloc.rpartition("@")[2]
        self.headers = dict(map(self._parse_header, [*_list_header_lines(settings.headers), *headers]))
        if parts.username is not None:
            login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
            self.headers["Authorization"] = f"Basic {login}"
            self._secrets |= {login, unquote(parts.password or parts.username)}
        query = parse_qsl(parts.query)
        self._secrets |= {value for name, value in query if _is_secret(name, value)}
        self._secrets |= {part for part in parts.path.split("/") if "." not in part and _is_secret("", part)}
        # Pasted URLs may contain spaces, as in LineRef=MTA NYCT_M1.
        self.url = quote(parts._replace(netloc=self.name, fragment="").geturl(), safe="%/:?&=+,;@[]!$'()*")
        public_query = [pair for pair in query if pair[1] not in self._secrets and pair[0] != "requestorId"]
        self.fingerprint_v1 = _hash_feed(self.name, parts.path, public_query)  # in runs with no `feed_version`
        self.fingerprint = self._compute_fingerprint(parts.path, query, settings.key_parameter)
        # For static files, whose names can look like keys, as in `file=bus_2024_gtfs.zip`.
        self.file_fingerprint = self._compute_fingerprint(parts.path, query, settings.key_parameter, by_value=False)
        if key := str(settings.key).strip():
            self._secrets.add(key)
            if settings.key_header:
                self.headers.update([self._parse_header(f"{settings.key_header}: {key}")])
            else:
                self.add_parameter(settings.key_parameter, key)

    def __repr__(self) -> str:
        return f"Endpoint({self.name})"

    def add_parameter(self, name: str, value: str) -> None:
        """Add the query parameter `name`, unless the URL already has it."""
        if name not in dict(parse_qsl(urlsplit(self.url).query)):
            self.url += ("&" if "?" in self.url else "?") + urlencode({name: value})

    def redact_secrets(self, text: str) -> str:
        """Return `text` with each secret replaced by ***. Servers often quote a key that they reject."""
        encodings = {
            encoding
            for secret in self._secrets
            if len(secret) >= MIN_SECRET_LENGTH
            for encoding in (secret, quote(secret, ""), quote_plus(secret))
        }
        pattern = "|".join(map(re.escape, sorted(encodings, key=len, reverse=True)))
        return re.sub(pattern, "***", text, flags=re.IGNORECASE) if pattern else text

    def _compute_fingerprint(
        self, path: str, query: list[tuple[str, str]], key_parameter: str, by_value: bool = True
    ) -> str:
        """Hash the URL without its credentials, so that rotating a key does not change the feed's identity.

        With `by_value`, a parameter also counts as a credential if its value looks random.
        """
        keys = {value for name, value in self._variables.items() if _is_key_variable(name)}
        segments = ["*" if unquote(segment) in keys else segment for segment in path.split("/")]
        filters = [
            (name, value)
            for name, value in query
            if name != key_parameter
            and not _is_credential(name, value in keys or _is_key(name, value if by_value else ""))
        ]
        return _hash_feed(self.name, "/".join(segments), filters)

    def _parse_header(self, line: str) -> tuple[str, str]:
        match = re.fullmatch(r"\s*([\w-]+)\s*:\s*([ -~]*?)\s*", self._expand_variables(line), re.ASCII)
        if not match:
            raise ConfigError("a header must read 'Name: value', in ASCII and on one line")
        if _is_secret(match[1], match[2]):
            self._secrets |= {match[2], match[2].rpartition(" ")[2]}  # with and without `Bearer`
        return match[1], match[2]

    def _expand_variables(self, text: str, in_url: bool = False) -> str:
        def resolve_variable(match: re.Match[str]) -> str:
            if not (variable_value := os.environ.get(match[1], "").strip()):
                raise ConfigError(f"the environment variable {match[1]} is not set")
            if in_url and match[0] == text:
                return variable_value  # the variable is the entire URL
            self._secrets.add(variable_value)
            if in_url:
                self._variables[match[1]] = variable_value
            return quote(variable_value, "") if in_url else variable_value

        return VARIABLE.sub(resolve_variable, text)


def _is_secret(name: str, value: str) -> bool:
    """Return whether `name` suggests a secret, or `value` has a long token that contains a digit."""
    return bool(SECRET_NAME.search(name) or re.search(r"(?=\S*\d)\S{13,}", value))


def _is_key(name: str, value: str) -> bool:
    """Return whether `name` ends like a key's, or `value` is one long token of letters and digits."""
    is_random = re.fullmatch(r"(?=.*\d)(?=.*[a-zA-Z])[\w+/=.~ -]{13,}", value)
    return bool(re.search(r"key$|^(code|sig|pass)$", name, re.IGNORECASE) or is_random)


def _is_key_variable(name: str) -> bool:
    return name.upper().endswith("KEY") or _is_credential(name, is_secret=True)


def _is_credential(name: str, is_secret: bool) -> bool:
    """Classify by `name` where possible: `operatorCode` is a filter, whatever its value looks like."""
    return bool(CREDENTIAL_NAME.search(name) or (is_secret and not FILTER_NAME.search(name)))


def _hash_feed(host: str, path: str, query: list[tuple[str, str]]) -> str:
    """Return the feed's fingerprint. Run directories and Kafka store it, so the hashed text must not change."""
    return hashlib.sha256(repr((host, path, sorted(query))).encode()).hexdigest()[:12]


def _list_header_lines(headers: dict[str, str] | str) -> list[str]:
    if isinstance(headers, str):
        return list(filter(str.strip, headers.splitlines()))
    return [f"{name}: {value}" for name, value in headers.items()]
