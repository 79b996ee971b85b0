"""The two plug-in points, optimizers and clipping rules. Neither can widen the bound."""
