"""The pipeline's parts: the workspace, and one module each for DVC, Ray and MLflow."""

from ml2p.pipeline.privacy import hide_credentials, switch_off_telemetry

switch_off_telemetry()  # the tools read these settings as they are imported
hide_credentials()
