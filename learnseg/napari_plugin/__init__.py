"""The napari plugin. Only napari imports its modules, which need Qt."""
