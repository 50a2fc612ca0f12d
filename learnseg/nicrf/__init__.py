"""NICRF: objects in detection windows."""
