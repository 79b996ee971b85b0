"""Secure aggregation: keys, the graph, secret shares and masks. It needs neither Flower nor torch."""
