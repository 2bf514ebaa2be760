"""Code shared by the supervised tasks: the initial model, its defaults and the training plan."""
