find_runs = list
