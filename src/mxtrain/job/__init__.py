"""What a job is: its folders, channels, hosts, hyperparameters, errors and log lines."""
