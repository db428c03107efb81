"""`agentfense-server token create|list|revoke`."""

import argparse
import re
from contextlib import closing
from datetime import datetime

from agentfense_policies.units import parse_seconds
from agentfense_server.access.principal import USUAL_SCOPES, Scope
from agentfense_server.access.tokens import Tokens
from agentfense_server.config import TENANT_PATTERN, Config
from agentfense_server.startup.folders import data_path, prepare_folder


def add_arguments(parser: argparse.ArgumentParser, common: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    create = actions.add_parser("create", parents=[common], help="make a token and print it, once")
    create.add_argument("--tenant", required=True, type=_tenant)
    usual = ",".join(sorted(USUAL_SCOPES))
    create.add_argument(
        "--scopes", type=_scopes, default=usual, help=f"default {usual}; there are also approve and admin"
    )
    create.add_argument("--name", default="", help="a note of whose it is")
    create.add_argument("--expires-in", type=parse_seconds, metavar="DURATION")
    actions.add_parser("list", parents=[common])
    actions.add_parser("revoke", parents=[common]).add_argument("id")


def run(arguments: argparse.Namespace, config: Config) -> None:
    folder = data_path(config.storage)
    prepare_folder(folder)
    with closing(Tokens(folder)) as tokens:
        if arguments.action == "create":
            print(tokens.create(arguments.name, arguments.tenant, arguments.scopes, arguments.expires_in))
        elif arguments.action == "revoke":
            tokens.revoke(arguments.id)
        else:
            print("ID        TENANT           SCOPES                 EXPIRES           NAME")
            for token in tokens.all():
                expires = (
                    f"{datetime.fromtimestamp(token.expires):%Y-%m-%d %H:%M}" if token.expires else "never"
                )
                print(
                    f"{token.id}  {token.tenant:15}  {token.scopes:21}  {expires:16}  {token.name}".rstrip()
                )


def _tenant(name: str) -> str:
    if not re.fullmatch(TENANT_PATTERN, name):
        raise argparse.ArgumentTypeError("use up to 64 letters, digits, dots, dashes and underscores")
    return name


def _scopes(written: str) -> set[Scope]:
    try:
        return {Scope(name.strip().lower()) for name in written.split(",")}
    except ValueError:
        raise argparse.ArgumentTypeError(f"the scopes are {', '.join(Scope)}") from None
