"""What every call passes through, and the addresses that it comes in on."""
