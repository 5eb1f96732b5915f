"""How well a model ranks a gallery for captions that it never saw."""
