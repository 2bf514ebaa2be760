"""Turns a job's channels into batches. Start at `builder.py`.

A "set" is the training, validation or test data. A communicator is named after its members:

- `ranks`: all of the job's processes
- `hosts`: one rank from each host
- `shards`: the hosts that each have part of a set; only this host, if the set is replicated
- `replicas`: the processes that have the same samples as this one
"""
