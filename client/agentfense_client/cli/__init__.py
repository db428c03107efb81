"""The `agentfense` command. rich and pydantic are imported only where used, to keep its start quick."""
