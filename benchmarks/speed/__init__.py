"""fedmeta beside Flower with Opacus, and beside pfl without privacy."""
