"""Find which seconds of a talking-head video were forged."""

__version__ = "0.1.0"
