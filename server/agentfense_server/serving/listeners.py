"""Opens every listener that the settings name."""

import logging
import ssl
from contextlib import AbstractContextManager, ExitStack

import grpc

from agentfense_proto.errors import InvalidConfigurationError
from agentfense_server.config import Server, Tls
from agentfense_server.rest.server import serving_rest
from agentfense_server.serving.api import Api
from agentfense_server.serving.grpc_server import serving_grpc

log = logging.getLogger(__name__)


def listen(parts: ExitStack, settings: Server, api: Api, ports: set[int]) -> str:
    """Returns the addresses without TLS, for the log. Each port that is opened is added to `ports`."""

    def opened(serving: AbstractContextManager[str]) -> str:
        address = parts.enter_context(serving)
        ports.add(int(address.rpartition(":")[2]))
        return address

    tls = settings.tls
    if tls.cert_file and tls.key_file:
        context = _checked_context(tls)
        pairs = [(tls.key_file.read_bytes(), tls.cert_file.read_bytes())]
        if tls.grpc_addr:
            credentials = grpc.ssl_server_credentials(pairs)
            log.info("gRPC over TLS is on %s", opened(serving_grpc(tls.grpc_addr, api, credentials)))
        # gRPC asks for a certificate only where it requires one.
        if tls.mutual_grpc_addr and tls.client_ca_file:
            credentials = grpc.ssl_server_credentials(
                pairs, tls.client_ca_file.read_bytes(), require_client_auth=True
            )
            log.info(
                "gRPC over mutual TLS is on %s", opened(serving_grpc(tls.mutual_grpc_addr, api, credentials))
            )
        if tls.http_addr:
            log.info("REST over TLS is on %s", opened(serving_rest(tls.http_addr, settings, api, context)))
    rest = opened(serving_rest(settings.http_addr, settings, api))
    return f"gRPC on {opened(serving_grpc(settings.grpc_addr, api))}, REST on {rest}"


def _checked_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(str(tls.cert_file), tls.key_file, password="")
        if tls.client_ca_file:
            context.load_verify_locations(tls.client_ca_file)
            context.verify_mode = ssl.CERT_OPTIONAL
    except OSError as error:
        raise InvalidConfigurationError(
            f"The files in server.tls cannot be used: {error}",
            hint="Give PEM files, and a key with no passphrase.",
        ) from None
    return context
