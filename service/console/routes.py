"""The console's routes, together."""

from fastapi import APIRouter

from multifr.service.console import attributes, catalogue, imports, items, search, users

router = APIRouter(
    routes=[route for part in (attributes, catalogue, imports, search, users, items) for route in part.router.routes]
)
