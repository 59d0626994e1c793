"""Find which seconds of a talking-head video were forged."""
