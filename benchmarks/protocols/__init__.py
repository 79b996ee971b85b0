"""Which optimizer suits which budget: Protocols A and B through `fedmeta.sweep`."""
