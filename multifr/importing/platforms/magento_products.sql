-- Magento products: items with "product_online|attribute_set_code"
select
  least(flag("product_online") and as_text("product_online") != '2', lower(as_text("visibility")) not in ('1', 'not visible individually')) as offered,
  labels("categories", ',') as "groups.categories",
  labels("product_websites", ',') as "groups.product_websites"
from file
