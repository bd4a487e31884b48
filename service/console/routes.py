"""The console's routes, together."""

from fastapi import APIRouter

from multifr.service.console import attributes, imports, items, users

router = APIRouter(routes=[route for part in (attributes, imports, users, items) for route in part.router.routes])
