"""The ML2P variational autoencoder, on tensors. Imports only torch and numpy.

Shapes use n persons, I items, L answer slots a person, K skills and S draws.
"""
