-- Google Analytics events: interactions with "user_pseudo_id", "event_name"
select
  "event_name" as event_type
from file
