"""Figures as text. It loads nothing heavy, since every command prints with it."""

from decimal import Decimal


def percent(share: float) -> str:
    """A share under 1% keeps three digits: among many sellers, all are that small."""
    return f"{share:.1%}" if abs(share) >= 0.01 or share == 0 else f"{Decimal(f'{100 * share:.3g}'):f}%"
