"""Presets, installed as `ml2p.conf`."""
