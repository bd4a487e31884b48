"""The audit's arithmetic: from served lists to sums that add up, and from those sums to figures."""
