-- Square item sales: interactions with "Price Point Name", "Net Sales", "Transaction ID"
select
  if("Event Type" = 'Payment', 'purchase', "Event Type") as event_type,
  "Time Zone" as time_zone,
  "Transaction ID" as order_id,
  "Net Sales" as revenue
from file
