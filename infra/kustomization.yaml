# What the makers' charts do not cover: kubectl apply -k infra. See docs/cluster.md.
namespace: ml2p
resources:
  - kubernetes/ray.yaml
  - kubernetes/serving.yaml
  - kubernetes/deployment.yaml
  - kubernetes/network.yaml
configMapGenerator:
  - name: ml2p
    envs: [settings.env]
  - name: ml2p-deployment
    files: [prefect.yaml]
generatorOptions:
  disableNameSuffixHash: true  # the charts refer to them by name
images:
  - { name: ml2p, newName: ml2p, newTag: 0.2.0 }
  - { name: ml2p-cuda, newName: ml2p, newTag: 0.2.0-cuda }
