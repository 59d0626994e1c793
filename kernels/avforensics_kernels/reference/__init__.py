"""Every op in plain torch: the default on the CPU, and what the kernels are tested against."""
