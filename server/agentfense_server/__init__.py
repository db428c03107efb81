"""The daemon: services, store and configuration."""
