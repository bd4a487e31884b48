"""What an objective does."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from torch import Tensor

from multifr.models.batch import Minibatch
from multifr.models.problem import Rankings

B = TypeVar("B", bound=Minibatch)


class Objective(ABC, Generic[B]):
    """Something that Multi-FR lowers. Its name is its kind, and the attribute that it concerns where it has one."""

    def __init__(self, kind: str, attribute: str | None = None) -> None:
        self.kind, self.attribute = kind, attribute
        self.name = kind if attribute is None else f"{kind}:{attribute}"

    @abstractmethod
    def loss(self, batch: B) -> Tensor:
        """A smooth scalar to descend. It must read nothing back from the device."""

    def measure(self, rankings: Rankings, batch: B) -> float:
        """The value by which a checkpoint is judged. Override it where true ranks define one.

        It is called on the model that training goes on from, with a large batch that is the same at each checkpoint.
        """
        return float(self.loss(batch))
