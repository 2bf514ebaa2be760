"""The rules that choose all defaults.

A rule takes a `Config` and returns it with more values filled in. It reads what is set so far, and
`config.facts.data`, the summary of the data. Settings are resolved before the data is read too, and
a rule that needs the summary then does nothing. Each task lists its rules, and the first to set a
value wins.
"""
