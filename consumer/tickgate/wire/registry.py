"""A client for Confluent's schema registry API. It never sleeps or retries: its caller does the waiting."""

import json
import ssl
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote
from uuid import UUID

import httpx

from tickgate.errors import InputError, TickgateError, Unreachable

TIMEOUT_SECONDS = 3.0
DENIED_SECONDS = 5.0
"""Short, since an id that damage made up today may be given to a real schema in a moment."""
MAX_DENIED = 10_000
MAX_REFERENCES = 100

_NO_SUBJECT, _NO_VERSION, _NO_SCHEMA = 40401, 40402, 40403
_PROPERTIES = (
    "basic.auth.credentials.source",
    "basic.auth.user.info",
    "bearer.auth.token",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
)


@dataclass(frozen=True)
class Registered:
    kind: str
    """`AVRO`, `PROTOBUF` or `JSON`."""
    text: str
    references: tuple[str, ...]
    """The texts of the schemas that it refers to, each after those that it refers to itself."""
    id: int | None = None

    @property
    def avro(self) -> Any:
        """The schema as one JSON value, with each referenced type defined where it is first used."""
        if self.kind != "AVRO":
            raise InputError(f"the registered schema is {self.kind}, not Avro")
        try:
            named = {_full_name(each, ""): each for each in map(json.loads, self.references)}
            return _inline(json.loads(self.text), "", named)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"the registered schema is not valid Avro: {error}") from error


class SchemaRegistry:
    """Every method raises `Unreachable` for an answer that is not about the schema asked for."""

    def __init__(
        self,
        url: str,
        properties: Mapping[str, str] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        properties = properties or {}
        if unknown := sorted(properties.keys() - _PROPERTIES):
            raise InputError(
                f"unknown property schema.registry.{unknown[0]}; there are {', '.join(_PROPERTIES)}"
            )
        address = _address(url)
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        """Without credentials."""
        auth, headers = _credentials(address, properties)
        self._client = httpx.Client(
            auth=auth, headers=headers, verify=_tls(properties), timeout=TIMEOUT_SECONDS
        )
        self._clock = clock
        self._denied: dict[int | UUID, float] = {}

    def __repr__(self) -> str:
        return f"SchemaRegistry({self.url!r})"

    def objection(self, subject: str, schema: Mapping[str, Any]) -> str | None:
        """Why the registry finds a schema incompatible with the subject's latest, if it does."""
        path = f"compatibility/subjects/{quote(subject, safe='')}/versions/latest?verbose=true"
        status, answer = self._ask("POST", path, {"schema": json.dumps(dict(schema))})
        if status == 422 and answer.get("error_code") == 42201:
            return "it calls the schema invalid"
        if status != 200 or not isinstance(answer.get("is_compatible"), bool):
            raise self._outage(path, status, answer)
        messages = answer.get("messages")
        reasons = "; ".join(map(str, messages))[:1000] if isinstance(messages, list) else ""
        return None if answer["is_compatible"] else reasons or "it gives no reason"

    def close(self) -> None:
        self._client.close()

    def find(self, key: int | UUID) -> Registered | None:
        """The schema with this id or GUID; None where the registry says that it has none."""
        if self._denied.get(key, float("-inf")) > self._clock():
            return None
        self._denied.pop(key, None)
        answer = self._get(f"schemas/{'ids' if isinstance(key, int) else 'guids'}/{key}", _NO_SCHEMA)
        if answer is not None:
            return self._resolve(answer)
        if len(self._denied) >= MAX_DENIED:
            del self._denied[next(iter(self._denied))]
        self._denied[key] = self._clock() + DENIED_SECONDS
        return None

    def latest(self, subject: str) -> Registered | None:
        """None where the subject has no version."""
        answer = self._get(f"subjects/{quote(subject, safe='')}/versions/latest", _NO_SUBJECT, _NO_VERSION)
        return None if answer is None else self._resolve(answer)

    def register(self, subject: str, schema: Mapping[str, Any]) -> int:
        """Gives the id of an Avro schema, be it new or not."""
        path = f"subjects/{quote(subject, safe='')}/versions"
        status, answer = self._ask("POST", path, {"schema": json.dumps(dict(schema))})
        if status in (409, 422):
            raise TickgateError(f"the registry refuses the schema for {subject}: {answer.get('message')}")
        if status != 200 or not isinstance(answer.get("id"), int):
            raise self._outage(path, status, answer)
        self._denied.pop(answer["id"], None)
        return int(answer["id"])

    def _resolve(self, answer: dict[str, Any]) -> Registered:
        texts: list[str] = []
        seen: set[str] = set()

        def follow(schema: dict[str, Any]) -> None:
            for each in schema.get("references") or ():
                path = f"subjects/{quote(each['subject'], safe='')}/versions/{int(each['version'])}"
                # Past the limit a type stays undefined, so the schema is refused as one that cannot be read.
                if path not in seen and len(seen) < MAX_REFERENCES:
                    seen.add(path)
                    found = self._get(f"{path}?deleted=true") or {}
                    follow(found)
                    texts.append(found["schema"])

        kind = str(answer.get("schemaType") or "AVRO")
        try:
            if kind == "AVRO":
                follow(answer)
        except (KeyError, TypeError, ValueError) as error:
            raise Unreachable(f"the schema registry at {self.url} gave a malformed reference") from error
        return Registered(kind, answer["schema"], tuple(texts), answer.get("id"))

    def _get(self, path: str, *absent: int) -> dict[str, Any] | None:
        status, answer = self._ask("GET", path)
        if status == 200 and isinstance(answer.get("schema"), str):
            return answer
        if status == 404 and answer.get("error_code") in absent:
            return None
        raise self._outage(path, status, answer)

    def _ask(self, method: str, path: str, body: object = None) -> tuple[int, dict[str, Any]]:
        try:
            response = self._client.request(method, f"{self.url}/{path}", json=body)
        except (httpx.HTTPError, OSError) as error:
            cause = str(error) or type(error).__name__
            raise Unreachable(f"cannot reach the schema registry at {self.url}: {cause}") from None
        try:
            answer = response.json()
        except ValueError:
            answer = None
        return response.status_code, answer if isinstance(answer, dict) else {}

    def _outage(self, path: str, status: int, answer: dict[str, Any]) -> Unreachable:
        # The body is left out, since a proxy may echo the request's credentials in it.
        code = answer.get("error_code")
        detail = f", error code {code}" if isinstance(code, int) else ", and not as a registry would"
        if status in (401, 403):
            detail = ": check the credentials"
        return Unreachable(f"the schema registry at {self.url} answered /{path} with HTTP {status}{detail}")


def _address(url: str) -> httpx.URL:
    # The URL is never shown: where it is malformed, nobody can tell which part is the password.
    wrong = InputError(
        "the schema registry's URL must look like https://host:8081 or https://user:password@host/path, "
        "with any / ? # or @ in the password percent-encoded"
    )
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        raise wrong from None
    stray = address.query or address.fragment or "@" in address.path
    if address.scheme not in ("http", "https") or not address.host or stray:
        raise wrong
    return address


def _credentials(
    address: httpx.URL, properties: Mapping[str, str]
) -> tuple[tuple[str, str] | None, dict[str, str]]:
    auth = (address.username, address.password) if address.userinfo else None
    headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
    info, token = properties.get("basic.auth.user.info"), properties.get("bearer.auth.token")
    if sum(given is not None for given in (auth, info, token)) > 1:
        raise InputError("give the schema registry one of: a user in its URL, basic.auth.user.info, a token")
    if properties.get("basic.auth.credentials.source", "URL").upper() not in ("URL", "USER_INFO"):
        raise InputError("schema.registry.basic.auth.credentials.source must be URL or USER_INFO")
    if info is not None:
        user, colon, password = info.partition(":")
        if not colon:
            raise InputError("schema.registry.basic.auth.user.info must be user:password")
        auth = (user, password)
    if token is not None:
        if not token or not all("!" <= character <= "~" for character in token):
            raise InputError("schema.registry.bearer.auth.token must be printable ASCII without spaces")
        headers["Authorization"] = f"Bearer {token}"
    return auth, headers


def _tls(properties: Mapping[str, str]) -> ssl.SSLContext:
    certificate, key = properties.get("ssl.certificate.location"), properties.get("ssl.key.location")
    if key and not certificate:
        raise InputError("schema.registry.ssl.key.location needs ssl.certificate.location")
    loading = "ssl.ca.location"
    try:
        context = ssl.create_default_context(cafile=properties.get(loading))
        if certificate:
            loading = "ssl.certificate.location and its key"
            context.load_cert_chain(certificate, key, properties.get("ssl.key.password", ""))
    except OSError as error:
        raise InputError(f"cannot load schema.registry.{loading}: {error}") from None
    return context


def _full_name(definition: Mapping[str, Any], space: str) -> str:
    name, space = str(definition["name"]), definition.get("namespace", space)
    return name if "." in name or not space else f"{space}.{name}"


def _inline(node: Any, space: str, named: dict[str, Any]) -> Any:
    if isinstance(node, list):
        return [_inline(each, space, named) for each in node]
    if isinstance(node, str):
        found = named.pop(f"{space}.{node}", None) or named.pop(node, None)
        return _inline({"namespace": ""} | found, space, named) if found else node
    if "fields" in node:
        space = _full_name(node, space).rpartition(".")[0]
    inner = ("type", "fields", "items", "values")
    return {key: _inline(value, space, named) if key in inner else value for key, value in node.items()}
