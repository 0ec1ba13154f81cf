"""How what workers send becomes updates: a queue of batches, a replay behind that queue, or a queue of gradients."""
