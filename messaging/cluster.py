"""Cluster configuration: bootstrap servers, authentication and the topic prefix."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ..transit.errors import ConfigError

if TYPE_CHECKING:
    from ssl import SSLContext


@dataclass(frozen=True)
class ClientSettings:
    """The `[kafka_client]` table of the settings file."""

    tls: bool | None = None  # by default, enabled if a certificate or a password is set
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: str | None = field(default=None, repr=False)
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    replicas: int | None = None  # replication factor of new topics; by default, the broker's
    connect_s: float = 5  # timeout at startup; once running, clients retry indefinitely
    session_s: float = 6  # consumer group session timeout
    checkpoint_s: float = 2
    folder_checkpoint_s: float = 300  # each one ends a Parquet part


@dataclass(frozen=True)
class Cluster:
    address: str  # comma-separated HOST:PORT
    prefix: str = "unbunch"
    partitions: int | None = None  # by default, the partition count of the existing topics
    client: ClientSettings = field(default_factory=ClientSettings)

    def __post_init__(self) -> None:
        for server in self.servers:
            match = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", server)
            if not match or int(match[2]) > 65_535:
                # Not echoed, since a URL may hold a password.
                raise ConfigError("--kafka takes HOST:PORT, such as localhost:9092, with commas between several")
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,199}", self.prefix, re.ASCII):
            raise ConfigError(f"--topic-prefix takes letters, digits, dots and dashes, not {self.prefix!r}")
        if (self.client.username is None) != (self.client.password is None):
            raise ConfigError("kafka_client needs both a username and a password, or neither")

    @property
    def servers(self) -> list[str]:
        return [server.strip() for server in self.address.split(",")]

    def add_prefix(self, name: str) -> str:
        """Return the topic or consumer group `name` with the prefix."""
        return f"{self.prefix}.{name}"

    def build_client_config(self) -> dict[str, Any]:
        """Return the keyword arguments that kafka-python and aiokafka clients have in common."""
        client, uses_sasl = self.client, self.client.username is not None
        uses_tls = bool(uses_sasl or client.ca_file or client.cert_file) if client.tls is None else client.tls
        return {
            "bootstrap_servers": self.servers,
            "client_id": "unbunch",
            "security_protocol": "SASL_" * uses_sasl + ("SSL" if uses_tls else "PLAINTEXT"),
            "ssl_context": self._create_ssl_context() if uses_tls else None,
            "sasl_mechanism": client.sasl_mechanism,
            "sasl_plain_username": client.username,
            "sasl_plain_password": client.password,
        }

    def build_kafka_python_config(self) -> dict[str, Any]:
        """Return keyword arguments for kafka-python that bound how late it detects a change in the cluster.

        By default it reconnects to a restarted broker after up to 30 s. When a broker answers an offset request with
        NOT_LEADER, it retries that broker until its metadata expires, after up to 5 minutes.
        """
        return self.build_client_config() | {"reconnect_backoff_max_ms": 1000, "metadata_max_age_ms": 3000}

    def _create_ssl_context(self) -> "SSLContext":
        import ssl  # not at module level, which --help imports

        client, setting = self.client, f"ca_file {self.client.ca_file}"
        try:
            context = ssl.create_default_context(cafile=client.ca_file)
            if client.cert_file:
                setting = f"cert_file {client.cert_file} or its key"
                context.load_cert_chain(client.cert_file, client.key_file, client.key_password or "")
        except OSError as error:
            raise ConfigError(f"cannot use kafka_client.{setting}: {error.strerror}") from None
        return context
