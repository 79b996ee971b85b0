"""Client updates a second: fedmeta against Flower's simulation engine with Opacus."""
