-- Magento stock: items with "source_code", "sku", "status"
select
  flag("status") as in_stock
from file
