"""Estimation: the covariance stage and the training loop. Imports only torch and numpy."""
