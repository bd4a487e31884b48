-- Amplitude events: interactions with "amplitude_id", "event_type"
select
  "event_time" as timestamp,
  coalesce(as_text("device_id"), nullif(as_text("session_id"), '-1')) as session_id,
  "$insert_id" as event_id
from file
