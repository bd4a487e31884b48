-- Shopify customers: users with "Email", "Accepts Email Marketing|Accepts Marketing|Total Spent"
select
  "Email" as user_id
from file
