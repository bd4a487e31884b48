"""Routes that exist for the console in the browser: uploads, choices for its forms, and look-ups."""
