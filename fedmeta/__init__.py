"""Private federated meta-learning."""
