"""Prefect flows, installed as `ml2p.flows`. Order and retries; no mathematics."""
