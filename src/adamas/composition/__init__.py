"""Making models of other models.

- `nesting` calls a model as a layer, and `replay` builds its layers again for inputs that are masked.
- `cutting` takes a part of a network, `grafting` puts new layers on it, and `parts` makes models of those.
- `by_name` finds layers and weights, to freeze them or to set them.
"""
