"""From the files and frames that users have to the compact form, and back to tables."""
