"""What runs at a site: its policy, its records, its runner and its statement."""
