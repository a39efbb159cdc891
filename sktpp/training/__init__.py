"""Training a torch module, for all the neural families. `trainer.train` is the way in."""
