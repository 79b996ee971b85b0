"""What runs at a coordinator: its set-up, its studies and its roster."""
