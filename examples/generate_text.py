"""Generate text with a wrapped language model from Google's converter.

pip install tokenizers
python examples/generate_text.py model.tflite tokenizer.json "The capital of France is"
"""

import argparse
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import nnpydelegate as nd


def generate(interpreter: Interpreter, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest next token, again and again, until the model's cache is full."""
    prefill = next(key for key in interpreter.get_signature_list() if key.startswith("prefill"))
    _, _, chunk, capacity = interpreter.get_signature_runner(prefill).get_input_details()["mask"]["shape"]
    if not 0 < len(prompt) <= capacity:
        raise ValueError(f"the prompt has {len(prompt)} tokens, and the model takes from 1 to {capacity}")
    state = nd.share_state(interpreter)  # the key-value cache is now updated where it lies

    def run(signature: str, tokens: Sequence[int], start: int) -> dict[str, np.ndarray]:
        positions = np.arange(start, start + len(tokens), dtype=np.int32)
        mask = np.where(np.arange(capacity) <= positions[:, None], 0, -np.inf).astype(np.float32)
        return state.run(signature, tokens=np.int32([tokens]), input_pos=positions, mask=mask[None, None])

    # What the padding leaves in the cache is hidden by the mask until it is overwritten.
    *known, token = prompt
    for start in range(0, len(known), chunk):
        start = min(start, capacity - chunk)
        run(prefill, (known[start:] + [0] * chunk)[:chunk], start)
    for position in range(len(known), capacity):
        token = int(run("decode", [token], position)["logits"].argmax())
        yield token


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Generate text with a wrapped language model.")
    parser.add_argument("model")
    parser.add_argument("tokenizer", help="the tokenizer.json of the model that was converted")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=60, help="the most to generate")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_file(arguments.tokenizer)
    interpreter = nd.wrap(Interpreter(arguments.model, num_threads=arguments.threads))
    prompt, special = tokenizer.encode(arguments.prompt).ids, tokenizer.get_added_tokens_decoder()
    tokens = takewhile(lambda token: token not in special, generate(interpreter, prompt))
    print(tokenizer.decode([*prompt, *islice(tokens, arguments.tokens)]))


if __name__ == "__main__":
    main()
