"""Search sentences by meaning, with the ONNX file of MiniLM from the Hugging Face hub."""

import argparse
import sys
from pathlib import Path

import numpy as np
from hub import download, fail
from tokenizers import Tokenizer

import numbanet as nn

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS, BATCH = 256, 32
QUERIES = ["Where can I get something to eat?", "My computer is slow", "What will the weather be like?"]
SENTENCES = [
    "The bakery on the corner serves soup and sandwiches until three.",
    "Heavy showers are expected throughout the afternoon.",
    "Closing unused programs frees memory and speeds up a laptop.",
    "The night train to Vienna leaves from platform nine.",
    "Cats sleep for up to sixteen hours a day.",
    "The central bank has raised interest rates again.",
    "She scored twice in the last ten minutes of the final.",
    "Tomatoes grow best in full sun and rich soil.",
    "The orchestra opens its season with a Mahler symphony.",
    "A cold usually clears up within a week.",
]


class Encoder:
    """Turns texts into unit vectors, whose products say how close they are in meaning."""

    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_padding()  # to the longest text of a batch, since the model takes any length
        self.tokenizer.enable_truncation(MOST_TOKENS)
        self.model = nn.onnx.load(download(REPOSITORY, "onnx/model.onnx"))

    def __call__(self, texts: list[str]) -> np.ndarray:
        return np.concatenate([self._encode(texts[first : first + BATCH]) for first in range(0, len(texts), BATCH)])

    def _encode(self, texts: list[str]) -> np.ndarray:
        encodings = self.tokenizer.encode_batch(texts)
        tokens, mask = np.int64([(each.ids, each.attention_mask) for each in encodings]).swapaxes(0, 1)
        (states,) = self.model(input_ids=tokens, attention_mask=mask, token_type_ids=np.zeros_like(tokens))
        sums = states.sum(1, where=mask[..., None] == 1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def read_sentences(path: Path) -> list[str]:
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        fail(f"cannot read {path} as UTF-8 text", error)
    return list(filter(None, lines)) or sys.exit(f"error: {path} holds no sentences")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", metavar="QUERY", default=QUERIES, help="default: three questions")
    parser.add_argument("--file", type=Path, help="a sentence on each line, in UTF-8; default: ten on various topics")
    options = parser.parse_intermixed_args()
    sys.stdout.reconfigure(errors="replace")  # a terminal may lack some of the sentences' characters
    sentences, encode = read_sentences(options.file) if options.file else SENTENCES, Encoder()
    print("Encoding the sentences; the first run on a machine compiles the kernels ...", file=sys.stderr)
    vectors = encode(sentences)
    for query, scores in zip(options.queries, encode(options.queries) @ vectors.T):
        print(query)
        for best in np.argsort(-scores)[:3]:
            print(f"  {scores[best]:5.2f}  {sentences[best]}")


if __name__ == "__main__":
    main()
