-- WooCommerce products: items with "Visibility in catalog|Regular price"
select
  is_offered("Visibility in catalog") as offered,
  labels("Categories", ',') as "groups.Categories",
  labels("Tags", ',') as "groups.Tags",
  labels("Brands", ',') as "groups.Brands"
from file
