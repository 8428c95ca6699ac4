from adamas.data.images.pixels import Scale as Scale  # OLD
