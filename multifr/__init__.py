"""A recommender with accurate lists, fair exposure, and proof of both."""

import os

# Read when torch is imported. Otherwise it sends some CUDA operations to Triton, which needs a C compiler.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
