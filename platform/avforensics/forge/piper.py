"""Speech from a Piper voice (VITS), run by onnxruntime.

Piper's own package and its phonemizer, espeak-ng, are under the GPL.
So the words here come with their phonemes.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from avforensics.errors import InputError, first_line
from avforensics.hub import hub_file
from avforensics.media.vocoders import TINY, Audio, rms
from avforensics.timeline import SAMPLE_RATE, SAMPLES_PER_FRAME

REPOSITORY, VOICE = "rhasspy/piper-voices", "en_US-ljspeech-medium"
START, PAD, END = "^_$"
WORDS_A_SECOND, SPARE_WORDS = 4, 4  # more than fit, so that there are stretches to choose from
PAUSE_FRAMES = 3
WORDS = {
    "never": "nˈɛvə", "always": "ˈɔːlweɪz", "people": "pˈiːpəl", "money": "mˈʌni", "believe": "bɪlˈiːv",
    "government": "ɡˈʌvənmənt", "today": "tədˈeɪ", "nothing": "nˈʌθɪŋ", "good": "ɡˈʊd", "wrong": "ɹˈɒŋ",
    "important": "ɪmpˈɔːtənt", "world": "wˈɜːld", "children": "tʃˈɪldɹən", "should": "ʃˈʊd", "five": "fˈaɪv",
    "thousand": "θˈaʊzənd", "question": "kwˈɛstʃən", "because": "bɪkˈʌz", "change": "tʃˈeɪndʒ",
    "usually": "jˈuːʒuːəli", "house": "hˈaʊs", "voice": "vˈɔɪs", "another": "ɐnˈʌðə", "really": "ɹˈiəli",
    "happy": "hˈapi", "problem": "pɹˈɒbləm", "school": "skˈuːl", "start": "stˈɑːt", "open": "ˈəʊpən",
    "family": "fˈamɪli", "yesterday": "jˈɛstədˌeɪ", "water": "wˈɔːtə", "little": "lˈɪtəl", "six": "sˈɪks",
    "together": "təɡˈɛðə", "music": "mjˈuːzɪk", "false": "fˈɒls", "true": "tɹˈuː", "agree": "ɐɡɹˈiː",
    "morning": "mˈɔːnɪŋ",
}  # fmt: skip


def speak_like(voice: str, material: Audio, is_pause: bool, rng: np.random.Generator) -> Audio:
    """Synthetic words of the material's length and level, which rise and fall most as it does.

    For a pause it is the voice's quietest moment, played back and forth.
    """
    n_words = SPARE_WORDS + int(WORDS_A_SECOND * len(material) / SAMPLE_RATE)
    speech = speak(voice, " ".join(rng.choice(list(WORDS.values()), n_words)), rng.uniform(0.85, 1.1))
    speech = np.pad(speech, (0, max(len(material) - len(speech), 0)), "symmetric")
    offered, wanted = _envelope(speech), _envelope(material)
    n_frames = min(PAUSE_FRAMES, len(wanted)) if is_pause else len(wanted)
    stretches = sliding_window_view(offered, n_frames)
    # Against the voice's usual level, so that its silences do not pass for quiet words.
    target = 0 if is_pause else wanted * rms(offered) / (rms(wanted) + TINY)
    start = int(np.square(stretches - target).sum(1).argmin()) * SAMPLES_PER_FRAME
    result = speech[start : start + n_frames * SAMPLES_PER_FRAME]
    result = np.pad(result, (0, len(material) - len(result)), "symmetric")
    return result * np.float32(rms(material) / (rms(result) + TINY))


def speak(voice: str, phonemes: str, length_scale: float = 1.0) -> Audio:
    """At `SAMPLE_RATE`. The voice's own noise is off, since no seed of ours would reach it."""
    from scipy import signal  # slow to import, and every command that knows the demo loads this file

    session, config = load(voice)
    table = config["phoneme_id_map"]
    ids = [i for phoneme in START + phonemes + "." if phoneme in table for i in table[phoneme] + table[PAD]]
    ids += table[END]
    inputs = {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, length_scale, 0], np.float32),  # of noise, length, and noise in the lengths
        "sid": np.zeros(1, np.int64),
    }
    speech = session.run(None, {node.name: inputs[node.name] for node in session.get_inputs()})[0].ravel()
    return signal.resample_poly(speech, SAMPLE_RATE, config["audio"]["sample_rate"]).astype(np.float32)


@cache
def load(voice: str) -> tuple[Any, dict[str, Any]]:
    """A voice's name on the hub, or its ONNX file with the `.onnx.json` beside it. Raises `InputError`."""
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError("the piper recipe needs onnxruntime: pip install 'avforensics[forge]'") from error
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        model, config = (_file(voice, suffix) for suffix in ("", ".json"))
        described = json.loads(config.read_bytes())
        if not (
            {START, PAD, END} <= described["phoneme_id_map"].keys() and described["audio"]["sample_rate"]
        ):
            raise ValueError("it is not a Piper voice")
        return onnxruntime.InferenceSession(str(model), options, ["CPUExecutionProvider"]), described
    except Exception as error:  # the libraries share no error type
        raise InputError(f"cannot load the voice {voice}: {first_line(error)}") from error


def _file(voice: str, suffix: str) -> Path:
    if voice.endswith(".onnx"):
        return Path(voice + suffix)
    if voice.count("-") != 2:
        raise ValueError(f"give an .onnx file, or a name such as {VOICE}")
    locale, speaker, quality = voice.split("-")
    return hub_file(
        REPOSITORY, f"{locale.partition('_')[0]}/{locale}/{speaker}/{quality}/{voice}.onnx{suffix}"
    )


def _envelope(audio: Audio) -> Audio:
    return audio[: len(audio) // SAMPLES_PER_FRAME * SAMPLES_PER_FRAME].reshape(-1, SAMPLES_PER_FRAME).std(1)
