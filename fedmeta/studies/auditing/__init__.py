"""`fedmeta audit`: attacks the real mechanisms, and measures a lower bound on epsilon."""
