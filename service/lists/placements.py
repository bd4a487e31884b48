"""The default options that the policy holds for a placement."""

from functools import cached_property
from typing import Any, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from multifr.errors import InvalidInput
from multifr.fairness.policy import Policy
from multifr.service.lists.rules import RuleBook
from multifr.service.lists.schemas import PlacementSettings, Selection

Options = TypeVar("Options", bound=Selection)


class Defaults:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._read: dict[str, dict[str, Any]] = {}

    @cached_property
    def named(self) -> set[str]:
        """All the placements that the policy has defaults, targets or promotions for."""
        targets = [*self.policy.targets, *(target for arm in self.policy.arms for target in arm.targets or ())]
        placed = (rule.placement for rules in (targets, self.policy.promotions) for rule in rules)
        return {*self.policy.placements, *filter(None, placed)}

    def fill(self, options: Options) -> Options:
        """What the caller gave stays."""
        name = options.placement
        if name not in self.policy.placements:
            return options
        if name not in self._read:
            defaults = PlacementSettings.model_validate(self.policy.placements[name])
            self._read[name] = defaults.model_dump(exclude_unset=True)
        given, taken = options.model_fields_set, vars(options)
        missing = {
            option: value for option, value in self._read[name].items() if option in taken and option not in given
        }
        return options.model_copy(update=missing)


def check_defaults(policy: Policy, rule_book: RuleBook) -> None:
    """Refuses what a request with these options would be refused for."""
    for name, options in policy.placements.items():
        try:
            rule_book.check(PlacementSettings.model_validate(options))
        except ValidationError as error:
            place = "body", "placements", name
            faults = [fault | {"loc": (*place, *fault["loc"])} for fault in error.errors()]
            raise RequestValidationError(faults) from None
        except InvalidInput as error:
            raise InvalidInput(f"placements.{name}.{error}") from None
