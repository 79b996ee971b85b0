"""DP-AdaFEST beside dense DP-SGD: accuracy on pooled Wikipedia articles, and the time of a step."""
