"""The admin client. It is each command's first connection, so it explains connection failures in one line."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from kafka import KafkaAdminClient, errors

from ..transit.errors import BrokerError
from .cluster import Cluster

AdminClient = Any  # a KafkaAdminClient, for which pyright sees outdated method signatures


class _ConnectionLog(logging.Handler):
    """Collects kafka-python's log of failed connection attempts, since it raises only a timeout."""

    def __init__(self) -> None:
        super().__init__()
        self.text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text += record.getMessage()


@contextmanager
def open_admin_client(cluster: Cluster) -> Iterator[AdminClient]:
    """Yield a KafkaAdminClient, and convert any KafkaError to a BrokerError that names the likely cause."""
    target, connection_log, logger = f"Kafka at {cluster.address}", _ConnectionLog(), logging.getLogger("kafka.net")
    config = cluster.build_kafka_python_config()
    config["bootstrap_timeout_ms"] = int(cluster.client.connect_s * 1000)
    logger.addHandler(connection_log)
    try:
        with closing(KafkaAdminClient(**config)) as admin:
            yield admin
    except (errors.KafkaTimeoutError, errors.KafkaConnectionError):
        if "SaslMechanism" in connection_log.text:
            problem = f"{target} does not offer {cluster.client.sasl_mechanism}: set kafka_client.sasl_mechanism"
        elif "SaslAuthenticationFailed" in connection_log.text:
            problem = f"{target} refused the username or password of {cluster.client.username}"
        elif "CERTIFICATE_VERIFY_FAILED" in connection_log.text:
            problem = f"the certificate of {target} is not trusted for that name: set kafka_client.ca_file"
        elif cluster.client.password and "socket disconnected" in connection_log.text:
            # A broker disconnects right after a refusal, and the client may see the disconnection first.
            problem = (
                f"{target} closed the connection: either it refused the username or password of "
                f"{cluster.client.username}, or it does not support {config['security_protocol']}"
            )
        else:
            problem = f"cannot reach {target} over {config['security_protocol']}: is a broker running there?"
        raise BrokerError(problem) from None
    except errors.KafkaError as error:
        raise BrokerError(f"{target} refused to set up the topics {cluster.prefix}.*: {error}") from None
    finally:
        logger.removeHandler(connection_log)
