-- Magento orders: interactions with "increment_id"
select
  "increment_id" as order_id,
  "state|status" = 'closed' or is_cancelled("state|status") as cancelled
from file
