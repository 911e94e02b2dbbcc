"""3,000 damaged files: each gives a report or a ModelError."""

import random

import numpy as np
import pytest

import nnpydelegate as nd
from nnpydelegate.base.errors import ModelError
from nnpydelegate.tflite.reader import read_model
from support import sample_models

FILES, BATCHES = 3000, 6
TELLING = [0, 1, 2, 3, 5, 9, 127, 255, 2**16, 2**30, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1, 0x7FC00000]


def structure(data):
    """The positions of the words that are not weights, since damage to those changes nothing for the reader."""
    words = np.ones(len(data) // 4, bool)
    start = np.frombuffer(data, np.uint8).ctypes.data
    for tensor in (tensor for graph in read_model(data).subgraphs for tensor in graph.tensors):
        if tensor.data is not None and tensor.data.nbytes > 32:
            words[(tensor.data.ctypes.data - start) // 4 :][: tensor.data.nbytes // 4] = False
    return (np.flatnonzero(words) * 4).tolist()


def mutate(data, positions, draw):
    mutant = bytearray(data)
    for position in draw.sample(positions, draw.choice([1, 1, 1, 2, 5])):
        kind = draw.random()
        if kind < 0.4:
            mutant[position : position + 4] = draw.choice(TELLING).to_bytes(4, "little")
        elif kind < 0.6:
            mutant[position] = (mutant[position] + draw.choice([-4, -1, 1, 4])) % 256
        elif kind < 0.8:
            mutant[position + draw.randrange(4)] ^= 1 << draw.randrange(8)
        else:
            mutant[position : position + 4] = data[(source := draw.choice(positions)) : source + 4]
    return bytes(mutant[: draw.randrange(len(mutant))] if draw.random() < 0.03 else mutant)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch", range(BATCHES))
@pytest.mark.one_runtime
def test_a_mutated_file_gives_a_report_or_a_clean_error(batch):
    draw = random.Random(batch)
    samples = [(data, structure(data)) for data in (sample() for sample in sample_models.SAMPLES)]
    reports = 0
    for count in range(FILES // BATCHES):
        mutant = mutate(*draw.choice(samples), draw)
        options = {"backends": draw.choice([["reference"], None]), "feature_level": draw.choice([27, 30, None, None])}
        try:
            report = nd.analyze(mutant, **options)
        except ModelError as error:
            assert len(str(error).splitlines()) == 1
        else:
            nodes = report.nodes if count % 10 else report.to_dict()["nodes"]  # the latter plans at every level
            assert all(node["backend"] or node["reasons"] for node in nodes)
            reports += 1
    assert 0.1 < reports / (FILES // BATCHES) < 0.9, "the mutations should reach both the reader and what follows it"
