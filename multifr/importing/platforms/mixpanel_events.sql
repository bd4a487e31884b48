-- Mixpanel events: interactions with "distinct_id", "mp_processing_time_ms|$insert_id|mp_lib", "time"
select
  coalesce(as_text("$user_id"), if(starts_with(as_text("distinct_id"), '$device:'), null, nullif(as_text("distinct_id"), as_text("$device_id")))) as user_id,
  coalesce(as_text("$device_id"), if(starts_with(as_text("distinct_id"), '$device:'), as_text("distinct_id"), null)) as session_id
from file
