"""Manifests: spreadsheets that give each photo's file and label, as people and labelling tools write them."""

from .nearby import manifest_near
from .reading import holds_records, list_manifest

__all__ = ["holds_records", "list_manifest", "manifest_near"]
