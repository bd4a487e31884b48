"""Figures as text. It loads nothing heavy, since every command prints with it."""

from decimal import Decimal


def on_measure(measure: str, reported_share: float | None) -> str:
    """Nothing where served slots count, and nobody reports."""
    if measure == "served" and not reported_share:
        return ""
    counted = {
        "served": "served slots",
        "seen": "tiles seen",
        "mixed": "tiles seen for some lists, and served slots for the rest",
    }
    return f"Exposure counts {counted[measure]}. {percent(reported_share or 0)} of lists were reported."


def user_group(label: str) -> str:
    return label.replace("(pooled)", "the small groups")


def percent(share: float) -> str:
    """A share under 1% keeps three digits: among many sellers, all are that small."""
    return f"{share:.1%}" if abs(share) >= 0.01 or share == 0 else f"{Decimal(f'{100 * share:.3g}'):f}%"
