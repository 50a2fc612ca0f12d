"""Segmentation of an object with no window, guided by a layered pictorial structure."""
