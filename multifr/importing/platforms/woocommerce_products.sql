-- WooCommerce products: items with "Visibility in catalog|Regular price"
select
  least(is_offered("Visibility in catalog"), not _parent_is_hidden) as offered,
  labels("Categories", ',') as "groups.Categories",
  labels("Tags", ',') as "groups.Tags",
  labels("Brands", ',') as "groups.Brands"
from (
  select *, nullif("Parent" in (
    select unnest(['id:' || "ID", coalesce("SKU", '')]) from file where not flag("Published")), false) as _parent_is_hidden
  from file)
