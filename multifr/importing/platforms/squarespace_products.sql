-- Squarespace products: items with "Product ID [Non Editable]", "Variant ID [Non Editable]", "SKU"
select
  "SKU" as item_id,
  if(flag("On Sale"), number("Sale Price"), number("Price")) as "numbers.price"
from (
  select columns('(?i)^(_line|variant|sku|option|price|sale|on sale|stock)'),
    first(columns(lambda name: not regexp_matches(name, '(?i)^(_line|variant|sku|option|price|sale|on sale|stock)')))
      over (partition by _product order by _line)
  from (select *, count("Title") over (order by _line) as _product from file))
