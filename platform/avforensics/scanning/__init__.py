"""Checking one ordinary video with a run: faces, windows, familiarity, and a verdict."""
