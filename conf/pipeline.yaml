# Settings for `ml2p run`. Those left out keep their defaults; `ml2p settings` lists them all.
seed: 0
data:
  responses: data/responses
  q_matrix: data/q_matrices/default.csv
model:
  encoder: tied
  family: 2pl
covariance:
  method: learned
train:
  workers: auto
  device: auto
