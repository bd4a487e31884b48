-- Shopify orders: interactions with "Name", "Lineitem sku|Lineitem name"
select
  "Name" as order_id,
  "Lineitem quantity" as value,
  number("Lineitem price") * coalesce(number("Lineitem quantity"), 1) as revenue
from (
  select columns('(?i)^(_line|lineitem)'),
    last_value(columns(lambda name: not regexp_matches(name, '(?i)^(_line|lineitem)')) ignore nulls)
      over (partition by coalesce("Name", _line::text) order by _line)
  from file)
