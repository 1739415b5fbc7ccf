# The ML2P-VAE with the recipe that Converse et al. (2021) published: --config published
# It is slow. Their "full" variant also sets covariance.method=known and covariance.file.
model:
  encoder: mlp
covariance:
  method: pearson
train:
  batch_size: 1
  epochs: 10
  learning_rate: 0.001
