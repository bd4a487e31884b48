-- Wix products: items with "handleId", "fieldType"
select
  coalesce("sku", "handleId") as item_id,
  (number("price") + coalesce(number("surcharge"), 0)) * (1 - if("discountMode" = 'PERCENT', coalesce(number("discountValue"), 0) / 100, 0)) - if("discountMode" = 'AMOUNT', coalesce(number("discountValue"), 0), 0) as "numbers.price",
  least(flag("visible"), flag(_product_visible)) as offered,
  labels("collection", ';') as "groups.collection"
from (
  select columns('(?i)^(_line|sku|surcharge|visible|inventory)$'),
    first(columns(lambda name: not regexp_matches(name, '(?i)^(_line|sku|surcharge|visible|inventory)$'))) over product,
    first("visible") over product as _product_visible, lead(_line) over product is not null and "fieldType" = 'Product' as _has_variants
  from file window product as (partition by "handleId" order by _line))
where not _has_variants
