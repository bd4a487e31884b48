"""Segment's track and batch calls. They give the events that an import of the same messages gives."""

from typing import Annotated, Any

import structlog
from fastapi import APIRouter, Request
from pydantic import BaseModel, Field, ValidationError

from multifr.data.event_types import MEANINGS, PURCHASE, RETURN, stored_type
from multifr.errors import InvalidInput
from multifr.service.data import Interactions, post_interactions
from multifr.service.routing import needs
from multifr.service.runtime import Runtime, RuntimeDep
from multifr.store.rows import MAX_BATCH, Id, Interaction, Moment

router = APIRouter(prefix="/v1", tags=["data"])


class SegmentProduct(BaseModel):
    product_id: Id | None = None
    sku: Id | None = None
    price: float | None = None
    quantity: float | None = None


class SegmentProperties(SegmentProduct):
    products: list[SegmentProduct] | None = None
    order_id: Id | None = None
    rating: float | None = None
    request_id: Id | None = None


class SegmentMessage(BaseModel):
    """Other fields are allowed, and not read."""

    type: str = "track"
    event: str = Field(default="", examples=["Product Viewed"])
    user_id: Id | None = Field(default=None, alias="userId")
    anonymous_id: Id | None = Field(default=None, alias="anonymousId")
    message_id: Id | None = Field(default=None, alias="messageId")
    timestamp: Moment | None = None
    original_timestamp: Moment | None = Field(default=None, alias="originalTimestamp")
    properties: SegmentProperties | None = None

    def interactions(self) -> list[Interaction]:
        """One for each product. A message that names none says nothing about the catalogue."""
        said, kind = self.properties or SegmentProperties(), stored_type(self.event)
        products = [each for each in said.products or [said] if self.type == "track" and (each.product_id or each.sku)]
        # It would count as a purchase.
        if products and (not kind or kind not in MEANINGS):
            raise InvalidInput(f"event: {self.event!r} has no known meaning, such as 'Product Viewed' has.")
        return [
            Interaction.model_validate(
                {
                    "user_id": self.user_id,
                    "session_id": self.anonymous_id,
                    "item_id": product.product_id or product.sku,
                    "timestamp": self.timestamp or self.original_timestamp,
                    "event_type": kind,
                    "value": said.rating if kind == "rating" else product.quantity,
                    "order_id": said.order_id,
                    "revenue": _revenue(product) if kind in (PURCHASE, RETURN) else None,
                    "request_id": said.request_id,
                    "event_id": self.message_id and f"{self.message_id}:{line}",
                }
            )
            for line, product in enumerate(products)
        ]


class SegmentBatch(BaseModel):
    batch: Annotated[list[Any], Field(max_length=MAX_BATCH, description="Messages. Only track calls are read.")]


class SegmentReply(BaseModel):
    success: bool = True
    accepted: int = Field(description="The events that the messages held.", examples=[2])
    rejected: list[str] = Field(default=[], description="Why each faulty message of a batch was left out.")


@router.post("/track", openapi_extra=needs("write"))
async def segment_track(message: SegmentMessage, request: Request, runtime: RuntimeDep) -> SegmentReply:
    """One message in Segment's form. The write key is one of this service's keys."""
    try:
        return await _store(message.interactions(), [], request, runtime)
    except ValidationError as error:
        raise InvalidInput(_cause(error)) from None


@router.post("/batch", openapi_extra=needs("write"))
async def segment_batch(body: SegmentBatch, request: Request, runtime: RuntimeDep) -> SegmentReply:
    """A faulty message costs only itself, since Segment's clients drop a batch that is refused."""
    rows, rejected = [], []
    for place, message in enumerate(body.batch):
        try:
            rows += SegmentMessage.model_validate(message).interactions()
        except (ValidationError, InvalidInput) as error:
            rejected.append(f"batch[{place}].{_cause(error)}")
    if rejected:
        structlog.get_logger().warning("messages of a batch from Segment were left out", count=len(rejected))
    return await _store(rows, rejected, request, runtime)


async def _store(rows: list[Interaction], rejected: list[str], request: Request, runtime: Runtime) -> SegmentReply:
    if len(rows) > MAX_BATCH:
        raise InvalidInput(f"batch: its messages name {len(rows):,} products, and the limit is {MAX_BATCH:,}.")
    await post_interactions(Interactions.model_construct(interactions=rows), request, runtime)
    return SegmentReply(accepted=len(rows), rejected=rejected)


def _revenue(product: SegmentProduct) -> float | None:
    units = 1 if product.quantity is None else product.quantity
    return None if product.price is None else round(product.price * units, 9)


def _cause(error: ValidationError | InvalidInput) -> str:
    if isinstance(error, InvalidInput):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'message'}: {first['msg']}"
