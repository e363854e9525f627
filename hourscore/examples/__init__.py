"""The demo's models, each with its training code and its data."""
