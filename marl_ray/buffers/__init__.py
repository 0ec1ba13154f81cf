"""How what workers send becomes updates: a queue of batches, a replay behind it, or a queue of gradients."""
