"""The webhook. This file stays empty, because the audit's process imports `findings` and needs no FastAPI."""
