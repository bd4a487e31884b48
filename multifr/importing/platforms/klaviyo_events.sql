-- Klaviyo events: interactions with "Metric|Metric Name", "$value"
select
  "Metric|Metric Name" as event_type,
  if(is_sale("Metric|Metric Name"), number("$value"), null) as revenue
from file
