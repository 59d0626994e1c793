# @package _global_
# The method reads the extractors' streams as they are.
