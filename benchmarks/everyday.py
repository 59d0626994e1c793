"""How often `scan` calls a real clip forged after an everyday change. Needs the `ffmpeg` program.

python benchmarks/everyday.py RUN DATA WORK [--changes NAME...]

The arguments are those of `scan.py`. The clips are the split's real ones, with each speaker in turn.
"""

import argparse
import os
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl

from avforensics import scan
from avforensics.datasets import manifest
from avforensics.datasets.lavdf import LavDf
from avforensics.run import Run
from avforensics.threads import usable_threads

PASTE = "scale=270:270,pad=640:360:185:45:gray,fps=30"  # the mouth is then at (320, 234)
SKIN = "split[a][b];[b]crop=90:24:275:186,scale=100:200,gblur=3[b];[a][b]overlay"  # from the cheeks
BLOCK = "null[a];color=0x303030:60x200:30[b];[a][b]overlay"
WORDS = "drawtext=text=Place blue at F two now:x=180:fontsize=24:fontcolor=white:borderw=1"
PICTURE = {
    "none": "null",
    "24 fps": "fps=24",
    "60 fps": "fps=60",
    "zoom": "zoompan=z=1+0.001*on:x=(iw-iw/zoom)/2:y=(ih-ih/zoom)/2:d=1:s=640x360:fps=30",
    "fade": "fade=in:d=0.8,fade=out:st=2.1:d=0.8",
    "freeze": "select='not(between(n,40,45))',fps=30",
    "picture denoised": "hqdn3d",
    "refocus": "gblur=3:enable='between(t,1.2,1.6)'",
    "slight refocus": "gblur=1.5:enable='between(t,1.2,1.6)'",
    "slight jolt": "crop=600:340:20:'10+3*sin(30*t)*between(t,1.2,1.6)':exact=1",
    "exposure": "eq=brightness=0.04:enable='gt(t,1.4)'",
    "shake": "crop=600:340:20+8*sin(9*t)+3*sin(23*t):10+5*sin(7*t)+2*sin(19*t)",
    "jolt": "crop=600:340:20:'10+9*sin(40*t)*between(t,1.2,1.6)'",
    "tilt": "rotate=0.12*sin(2*t)",
    "mirror": "hflip",
    "bar": "drawbox=y=238:h=28:c=black:t=fill:enable='between(t,1,2)'",
    "subtitle": f"{WORDS}:y=240:enable='between(t,1,2)'",
    "microphone": f"{BLOCK}=290:'225+500*pow(t-1.5,2)':shortest=1",
    "hand from below": f"{SKIN}=270:'210+500*pow(t-1.5,2)'",
    "hand across": f"{SKIN}='-200+320*t':205",
}
SOUND = {
    "audio late": "adelay=120",
    "audio early": "atrim=0.16,asetpts=PTS-STARTPTS",
    "echo": "aecho=0.8:0.9:40:0.15",
    "compressor": "dynaudnorm,acompressor",
    "sound denoised": "afftdn",
    "gate": "agate=threshold=0.02",
    "volume step": "asetnsamples=160,volume=0.5:enable='gt(t,1.4)'",
    "clipping": "volume=4,asoftclip=hard",
    "beep": "aeval='val(0)+0.1*sin(6283*t)*between(t,1.2,1.5)':c=same",
    "knock": "aeval='val(0)+0.6*(random(0)-0.5)*exp(-20*abs(t-1.3))*gt(t,1.3)':c=same",
    "dropout": "asetnsamples=160,volume=0:enable='between(t,1.3,1.42)'",
}
CODECS = {
    "CRF 35": ["-crf", "35"],
    "key frames": ["-crf", "32", "-g", "15"],
    "Opus": ["-c:a", "libopus", "-b:a", "12k"],
}
CHANGES = [*PICTURE, *SOUND, *CODECS]


def changed(name: str, work: Path, source: str) -> Path:
    target = work / f"{Path(source).stem}-{name}.mp4"
    if not target.exists():
        picture = f"{PASTE},{PICTURE.get(name, 'null')}"
        words = ["-i", source, "-vf", picture, "-af", SOUND.get(name, "anull"), "-threads", "1", "-f", "mp4"]
        words += ["-preset", "superfast", "-crf", "20", *CODECS.get(name, [])]
        scratch = target.with_suffix(".part")
        subprocess.run(["ffmpeg", "-nostdin", "-y", "-v", "error", *words, scratch], check=True)
        scratch.rename(target)
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("data")
    parser.add_argument("work", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--clips", type=int, default=40)
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=CHANGES)
    args = parser.parse_args()
    run, work = Run(args.run), args.work / f"everyday-{args.split}"
    work.mkdir(parents=True, exist_ok=True)
    clips = manifest.load(LavDf(os.path.abspath(args.data))).filter(split=args.split, label=0).sort("id")
    clips = clips.sort(pl.int_range(pl.len()).over("identity"), maintain_order=True).head(args.clips)
    print(f"clips by speaker: {dict(Counter(clips['identity']))}")
    print("| Change | Forged | Cannot judge |\n|---|---|---|")
    for name in args.changes:
        with ThreadPoolExecutor(usable_threads()) as pool:
            videos = list(pool.map(partial(changed, name, work), clips["path"]))
        verdicts = Counter(scan(video, run).verdict for video in videos)
        print(f"| {name} | {verdicts['forged']} | {verdicts['cannot_judge']} |", flush=True)


if __name__ == "__main__":
    main()
