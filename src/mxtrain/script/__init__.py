"""Users' own programs: script mode and the function interface."""
