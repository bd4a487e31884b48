-- WooCommerce API orders: interactions with "order_key", "customer_id"
select
  nullif(as_text("customer_id"), '0') as user_id,
  "date_created_gmt" as timestamp,
  "id" as order_id
from file
