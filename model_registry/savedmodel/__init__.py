"""TensorFlow SavedModels: binding columns to a signature, the engines that run it, and vetting them."""
