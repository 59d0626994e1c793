"""An audit's findings as a file and on the console."""

import json
from typing import Any

from rich.table import Table

from avforensics import storage
from avforensics.console import console, counted, say

FILE = "audit.json"
N_EXAMPLES = 5


def write(findings: dict[str, Any], folder: str) -> str:
    """Save the findings in full as `audit.json`, and give its path."""
    uri = storage.join(str(folder), FILE)
    storage.write_bytes(uri, (json.dumps(findings, indent=1, allow_nan=False) + "\n").encode())
    return uri


def render(findings: dict[str, Any], folder: str | None = None) -> None:
    """Print the findings, with a few examples of each. With a folder, also `write` them."""
    out = console(stderr=False)
    out.print(f"Audited {counted(findings['n_clips'], 'clip')}")
    lengths = "{id}: {declared_s:.2f} s declared, {found_s:.2f} s found"
    for key, title, example in (
        ("unreadable", "Unreadable files", "{id}: {error}"),
        ("wrong_video_length", "Video of another length than declared", lengths),
        ("wrong_audio_length", "Audio of another length than declared", lengths),
        ("segments_past_the_end", "Segments past the end", "{id}: to {end_s:.2f} s of {duration_s:.2f} s"),
        ("shared_identities", "Identities in several splits", "{identity}: {splits}"),
        ("split_from_original", "Clips split from their original", "{id}: {split}, not {original_split}"),
        ("unknown_originals", "Originals that name no clip", "{id}: {original}"),
        ("copies", "Files listed or stored more than once", "{ids}: {splits}"),
        ("linked_across_splits", "Linked groups in several splits", "{ids}: {splits}"),
    ):
        out.print(f"{title}: {len(findings[key]):,}")
        for row in findings[key][:N_EXAMPLES]:
            say("  " + example.format(**row), stderr=False)
    if findings["n_without_identity"]:
        out.print(
            f"{findings['n_without_identity']:,} clips name no identity, so a leak there cannot be seen"
        )
    out.print(_shortcut_table(findings["shortcuts"]))
    if folder is not None:
        say(f"Everything is in {write(findings, folder)}", stderr=False)


def _shortcut_table(shortcuts: dict[str, Any]) -> Table:
    modalities = list(next(iter(shortcuts.values()))["by_modality"])
    table = Table("Cue", "All fakes", *modalities, "Finding", title="AUC of each cue alone (50 is chance)")
    for cue, found in shortcuts.items():
        parts = [found, *found["by_modality"].values()]
        if found["flagged"]:
            telling = max(parts, key=lambda part: part["auc"] or 0)
            verdict = f"SHORTCUT: {telling['fakes_are']} in fakes"
        elif found["auc"] is None:
            verdict = "needs real and fake clips"
        else:
            verdict = "too few clips to tell" if found["flag_from"] > 1 else "none"
        areas = ("n/a" if part["auc"] is None else f"{100 * part['auc']:.1f}" for part in parts)
        table.add_row(cue.replace("_", " "), *areas, verdict, style="bold red" if found["flagged"] else None)
    return table
