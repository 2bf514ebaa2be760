"""Lists a channel's files, detects their format, and passes them to the matching reader."""
