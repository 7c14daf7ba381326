"""`longpole work`: takes a plan's tasks over HTTP and runs a command on each."""
