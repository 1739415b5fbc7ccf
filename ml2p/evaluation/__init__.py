"""How well a model fits: for the whole test, for items and for persons."""
