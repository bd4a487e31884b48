-- eBay orders: interactions with "Sales Record Number", "Item Number", "Sold For"
select
  "Buyer Username" as user_id,
  "Sale Date" as timestamp,
  "Order Number|Sales Record Number" as order_id,
  "Quantity" as value,
  number("Sold For") * coalesce(number("Quantity"), 1) as revenue
from file
where "Item Number" is not null
