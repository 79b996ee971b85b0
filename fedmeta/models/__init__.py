"""The networks. A model is a frozen base, which every build agrees on, and the parameters that are trained."""
