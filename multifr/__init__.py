"""A recommender with accurate lists, fair exposure, and proof of both."""

import os

# Read when torch is imported. Otherwise it sends some CUDA operations to Triton, which needs a C compiler.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
# Numba's own order, then ours. With no writable place at all, it would refuse to import a kernel.
os.environ.setdefault(
    "NUMBA_CACHE_LOCATOR_CLASSES",
    "UserProvidedCacheLocator,InTreeCacheLocator,UserWideCacheLocator,multifr.kernel_cache.DataFolderLocator",
)
