-- WooCommerce orders: interactions with "Order Number", "Item #", "Item Cost"
select
  "Quantity" as value,
  coalesce(number("Order Line Total"), number("Item Cost") * coalesce(number("Quantity"), 1)) as revenue
from file
