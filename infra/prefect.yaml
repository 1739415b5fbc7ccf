# The scheduled retraining: prefect --no-prompt deploy --all --prefect-file prefect.yaml
name: ml2p
# The flow is installed in the image, and its workspace is in the store: there is nothing to pull.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .
deployments:
  - name: nightly
    entrypoint: ml2p.flows.retrain.retrain
    parameters:
      root: "{{ $ML2P_WORKSPACE }}"
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    work_pool:
      name: ml2p
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE
