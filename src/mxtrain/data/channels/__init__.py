"""Lists the files of a channel, finds their format, and hands them to its reader."""
