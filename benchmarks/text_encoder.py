"""Vectors for `benchmarks.text` from a pretrained encoder. It needs `pip install sentence-transformers`.

python -m benchmarks.text_encoder sentence-transformers/all-MiniLM-L6-v2 titles.txt vectors.npy
"""

import argparse
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder", help="A hub id or a folder.")
    parser.add_argument("titles", type=Path)
    parser.add_argument("vectors", type=Path)
    arguments = parser.parse_args()
    titles = arguments.titles.read_text().splitlines()
    np.save(arguments.vectors, SentenceTransformer(arguments.encoder).encode(titles, normalize_embeddings=True))


if __name__ == "__main__":
    main()
