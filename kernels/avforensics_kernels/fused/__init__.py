"""Every op as a Triton kernel. Imported on first use, so that the package loads without Triton."""
