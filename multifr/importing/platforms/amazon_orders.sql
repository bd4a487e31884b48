-- Amazon orders: interactions with "order-id|amazon-order-id", "purchase-date", "item-price", "sku"
select
  "buyer-email" as user_id,
  "sku" as item_id,
  "purchase-date" as timestamp,
  "order-id|amazon-order-id" as order_id,
  number("item-price") - abs(coalesce(number("item-promotion-discount"), 0)) as revenue
from file
