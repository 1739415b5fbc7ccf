# The ML2P-VAE of Converse et al. (2021), trained until it converges: --config ml2p-vae
model:
  encoder: mlp
