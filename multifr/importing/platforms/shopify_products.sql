-- Shopify products: items with "Handle|URL handle", "Variant SKU|SKU"
select
  number("Variant Price|Price") as "numbers.price",
  flag("Published on online store") as offered,
  coalesce(nullif(flag("Variant Inventory Policy|Continue selling when out of stock|Inventory policy"), false), if(is_given("Variant Inventory Tracker|Inventory tracker|*"), flag("Variant Inventory Qty|Inventory quantity"), null)) as in_stock,
  labels("Tags", ',') as "groups.Tags"
from (
  select columns('(?i)^(_line|variant|option|sku|barcode|price|compare|cost|inventory|continue)'),
    last_value(columns(lambda name: not regexp_matches(name, '(?i)^(_line|variant|option|sku|barcode|price|compare|cost|inventory|continue)')) ignore nulls)
      over (partition by coalesce("Handle|URL handle", _line::text) order by _line)
  from file)
where concat("Variant SKU|SKU", "Variant Price|Price", "Variant Inventory Qty|Inventory quantity", "Option1 Value") != ''
  or _line in (select min(_line) from file group by "Handle|URL handle")
