"""Models that are fitted for accuracy alone, by the name that a recipe gives them."""

from collections.abc import Callable

from multifr.models.backbones.base import Backbone
from multifr.models.backbones.bprmf import Bprmf
from multifr.models.backbones.ngcf import Ngcf
from multifr.models.backbones.softmax import Softmax
from multifr.models.backbones.wrmf import Wrmf
from multifr.recipe import Recipe

BACKBONES: dict[str, Callable[[Recipe], Backbone]] = {
    "wrmf": lambda recipe: Wrmf(recipe.wrmf),
    "softmax": lambda recipe: Softmax(recipe.softmax),
    "bprmf": lambda recipe: Bprmf(recipe.bprmf),
    "ngcf": lambda recipe: Ngcf(recipe.ngcf),
}
