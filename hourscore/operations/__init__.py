"""What keeps a pipeline healthy unattended, and shows how it is doing."""
