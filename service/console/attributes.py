"""The names that a policy can use."""

from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from multifr.data.groups import fold
from multifr.fairness.targets import item_groupings
from multifr.service.routing import needs
from multifr.service.runtime import RuntimeDep
from multifr.store.entities.members import USERS, stored_attributes
from multifr.store.rows import MAX_ID_LENGTH

_GROUPS_SHOWN = 50

router = APIRouter(tags=["data"])


class Attributes(BaseModel):
    items: dict[str, list[str]] = Field(
        description=f"Each item attribute, with up to {_GROUPS_SHOWN} of its groups.",
        examples=[{"provider": ["chain", "indie"]}],
    )
    users: list[str] = Field(description="The user attributes, without their groups.", examples=[["region"]])
    numbers: list[str] = Field(description="The names of the items' numbers.", examples=[["price"]])
    placements: list[str] = Field(description="Those that lists have named.", examples=[["home"]])


@router.get("/attributes", openapi_extra=needs("audit"))
def list_attributes(
    runtime: RuntimeDep,
    search: Annotated[str, Query(max_length=MAX_ID_LENGTH, description="Only the groups that hold this text.")] = "",
) -> Attributes:
    """The attributes of items and of users."""
    with runtime.store.records.read() as connection:
        inventory = runtime.live.read_items(connection)
        text, groupings = fold(search), item_groupings(inventory.catalogue, None)
        of_users = stored_attributes(connection, USERS)
    return Attributes(
        items={
            name: list(islice((label for label in grouping.labels if text in fold(label)), _GROUPS_SHOWN))
            for name, grouping in groupings.items()
        },
        users=list(of_users.values()),
        numbers=list(inventory.numbers.by_name),
        placements=sorted(runtime.store.traffic.fetch(runtime.list_log.placements.named)),
    )
