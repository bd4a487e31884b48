-- PrestaShop products: items with "Categories (x,y,z...)", "Price tax included|Price tax excluded"
select
  coalesce(number("Price tax included"), number("Price tax excluded")) as "numbers.price",
  least("Visibility" != 'none', flag("Available for order")) as offered,
  if("Out of stock action|Action when out of stock" = '1', true, flag("Quantity")) as in_stock,
  labels("Categories", ',') as "groups.Categories",
  labels("Tags", ',') as "groups.Tags"
from file
