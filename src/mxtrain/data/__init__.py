"""From a job's channels to its batches. Start at `builder.py`.

A set is the training, validation or test data. Communicators are named by whom they join:

- `ranks`: all of the job's processes
- `hosts`: one rank of each host
- `shards`: the hosts that each hold a part of a set; just this one, if the set is replicated
- `replicas`: those that hold the same samples as this one
"""
