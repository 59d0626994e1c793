"""Find which seconds of a talking-head video were forged."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from avforensics.scanning.result import Scan
    from avforensics.scanning.scanner import scan

__all__ = ["Scan", "scan"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the command line starts without torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from avforensics.scanning import scanner

    return getattr(scanner, name)
