"""Starts the command line. It stands outside the client, whose imports would otherwise come first."""

import gc


def main() -> None:
    gc.disable()  # Imports make no garbage, and looking for some would take a sixth of their time.
    from agentfense_client.cli import main as command_line

    gc.freeze()
    gc.enable()
    command_line.main()
