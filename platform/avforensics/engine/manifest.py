"""A corpus's manifest, with the generated clips written first if it is those."""

from functools import partial

import polars as pl

from avforensics.corpus import Corpus
from avforensics.datasets.demo import Demo
from avforensics.engine.pool import Pool


def load_manifest(corpus: Corpus, pool: Pool) -> pl.DataFrame:
    if isinstance(corpus.data, Demo):
        corpus.data.generate(partial(pool.map, title="Generating demo clips", written=corpus.data.root))
    return corpus.manifest()
