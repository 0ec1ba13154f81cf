"""From a config to a record for each role, in four steps: probe, resolve, check, hand out."""
