"""Drawings that stand in for photographs of the synthetic marketplace's goods: a shape for each category."""

from urllib.parse import quote

import pandas as pd

from multifr.cli.client import Client

_SHAPES = {
    "Kitchen": "M28 36h36v7h5a10 10 0 0 1 0 20h-5v3a10 10 0 0 1-10 10H38a10 10 0 0 1-10-10zM64 48v10h5a5 5 0 0 0 0-10z",
    "Lighting": "M40 22h20l10 28H52v22h10v4H38v-4h10V50H30z",
    "Furniture": "M34 24h32v26h4v7h-4v19h-4V57H38v19h-4V57h-4v-7h4zM39 29v5h22v-5zM39 39v5h22v-5z",
    "Garden": "M35 54h30l-4 22H39zM49 52C36 50 31 42 31 32c11 0 18 7 18 20zM51 52c0-16 5-26 18-29 2 14-4 26-18 29z",
    "Office": "M33 24h32a3 3 0 0 1 3 3v46a3 3 0 0 1-3 3H33zM38 24v52h2V24zM46 34v9h16v-9z",
    "Decor": "M42 22h16c-4 12-2 16 4 24 7 10 5 22-4 30H42c-9-8-11-20-4-30 6-8 8-12 4-24z",
}
# The shape's colour, and the wall's.
_COLOURS = {
    "white": ("#fff", "#d5dbe0"),
    "black": ("#2b2b2e", "#e6e3de"),
    "sage": ("#7f9a7c", "#e4ecdf"),
    "ochre": ("#cf9a2e", "#f7ecd2"),
    "navy": ("#274268", "#dbe4f0"),
    "terracotta": ("#bd6140", "#f6e0d5"),
}


def send_pictures(client: Client, goods: pd.DataFrame) -> None:
    items = [
        {"item_id": item_id, "metadata": {"image": _picture(category, title.rpartition(", ")[2])}}
        for item_id, category, title in zip(goods["item_id"], goods["category"], goods["title"], strict=True)
    ]
    client.call("POST", "/items", {"items": items})


def _picture(category: str, colour: str) -> str:
    shape, wall = _COLOURS[colour]
    drawing = (
        f"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 100 100'><path fill='{wall}' d='M0 0h100v100H0z'/>"
        "<path opacity='.06' d='M0 76h100v24H0z'/>"
        f"<path fill='{shape}' fill-rule='evenodd' d='{_SHAPES[category]}'/></svg>"
    )
    return "data:image/svg+xml," + quote(drawing, safe=" '/=:")
