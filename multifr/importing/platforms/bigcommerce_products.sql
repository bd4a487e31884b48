-- BigCommerce products: items with "Product Visible?|Is Visible", "Allow Purchases?|Product Code/SKU|Inventory Tracking"
select
  least(flag("Product Visible?|Is Visible"), flag("Allow Purchases?")) as offered,
  case when lower("Track Inventory|Inventory Tracking") in ('by option', 'variant') then _variants_stock > 0 when is_given("Track Inventory|Inventory Tracking|*") then flag("Current Stock Level|Current Stock") end as in_stock,
  labels("Category|Categories", ';') as "groups.Category|Categories"
from (
  select *, max(if(lower("Item Type|Item") in ('sku', 'variant'), number("Current Stock Level|Current Stock"), null))
    over (partition by _product) as _variants_stock
  from (select *, count_if(coalesce("Item Type|Item", 'Product') = 'Product') over (order by _line) as _product from file))
where coalesce("Item Type|Item", 'Product') = 'Product'
