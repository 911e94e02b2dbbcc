"""The example that generates text, on a model whose next token depends on every token before it."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import nnpydelegate as nd
from nnpydelegate.testing import ModelBuilder

generate = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "generate_text.py"))["generate"]

pytestmark = pytest.mark.one_runtime

WORDS, CHUNK, CAPACITY = 11, 4, 10
TABLE = np.random.default_rng(0).normal(size=(WORDS, WORDS)).astype(np.float32)


def signature(length):
    """Its logits are the mean of the visible tokens' rows."""
    b = ModelBuilder()
    tokens, positions = b.input([1, length], "int32", name="tokens"), b.input([length], "int32", name="input_pos")
    mask, cache = b.input([1, 1, length, CAPACITY], name="mask"), b.input([1, CAPACITY, WORDS], name="kv_cache")
    rows = b.op("GATHER", [TABLE, tokens], [1, length, WORDS])
    starts = b.op("CONCATENATION", [[0], b.op("SLICE", [positions, [0], [1]], [1]), [0]], [3])
    cache = b.op("DYNAMIC_UPDATE_SLICE", [cache, rows, starts], cache.shape, name="kv_cache")
    weights = b.op("SOFTMAX", [mask], mask.shape)
    return b, [cache, b.op("BATCH_MATMUL", [weights, cache], [1, 1, length, WORDS], name="logits")]


@pytest.mark.parametrize("prompt", [[3], [5, 1, 4], [7, 2, 2, 9, 0, 1], list(range(CAPACITY))])
def test_it_gives_the_likeliest_tokens_until_the_cache_is_full(prompt):
    (prefill, prefilled), (decode, decoded) = signature(CHUNK), signature(1)
    model = prefill.build(prefilled, [decode.graph(decoded)], {f"prefill_{CHUNK}": 0, "decode": 1})
    interpreter, text = nd.wrap(Interpreter(model_content=model), backends=["jit"], require_full=True), list(prompt)
    while len(text) <= CAPACITY:
        text.append(int(TABLE[text].mean(axis=0).argmax()))
    assert [*prompt, *generate(interpreter, prompt)] == text
