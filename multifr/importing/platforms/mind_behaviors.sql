-- MIND behaviors: interactions with "impression|impression id", "history", "item|impressions"
select
  regexp_replace(_shown, '-[01]$', '') as item_id,
  if(ends_with(_shown, '-1'), 'click', 'impression') as event_type
from (select *, unnest(string_split("item|impressions", ' ')) as _shown from file)
