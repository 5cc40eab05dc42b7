"""Files, tables, cores and memory: what every other package needs from the computer."""
