"""A frozen network as one more view of an image."""

from learnseg.backbones.networks import Backbone, Network, open_network
from learnseg.backbones.view import BackboneView, learn_view

__all__ = ["Backbone", "BackboneView", "Network", "learn_view", "open_network"]
