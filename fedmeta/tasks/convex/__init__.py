"""Generated convex problems, whose optima are known."""
