"""The machine's processes, as `ps` lists them."""

import subprocess


def living_processes():
    """Each one's parent and resident bytes, by its id."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss=,stat="], text=True)
    rows = (line.split() for line in table.splitlines())
    return {int(pid): (int(parent), int(rss) << 10) for pid, parent, rss, state in rows if state[0] != "Z"}


def descendants(process):
    processes, family = living_processes(), [process.pid]
    for member in family:
        family += [pid for pid, (parent, _) in processes.items() if parent == member]
    return family[1:]


def resident_bytes(process):
    return living_processes()[process.pid][1]
