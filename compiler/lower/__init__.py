"""From a kernel and a schedule to a loop program."""
