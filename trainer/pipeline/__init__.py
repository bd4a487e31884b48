"""Training, from arrays to arrays: hold out, fit a backbone, run Multi-FR, select, refit and calibrate."""

from multifr.trainer.pipeline.job import Trained, train
from multifr.trainer.pipeline.stages import RunOptions

__all__ = ["RunOptions", "Trained", "train"]
