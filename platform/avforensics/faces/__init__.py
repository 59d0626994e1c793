"""Finding, following and aligning a face."""
