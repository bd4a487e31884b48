-- Amazon listings: items with "seller-sku", "listing-id|asin1"
select
  "seller-sku" as item_id
from file
