-- Shopify inventory: items with "Handle", "SKU", "Location", "Available"
select
  flag("Available") as in_stock
from file
