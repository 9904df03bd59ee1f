by_task = list
