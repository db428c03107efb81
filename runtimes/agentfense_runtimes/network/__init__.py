"""The only ways across the edge of a sandbox's network: the proxy out, and forwarded ports in."""
